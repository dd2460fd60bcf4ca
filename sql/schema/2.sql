-- From version 1 to 2, for streams and shards. Relays of version 1 may run meanwhile. Safe to repeat.
do $walrelay$
declare
    usual_timeout constant text := current_setting('lock_timeout');
begin
    perform pg_advisory_xact_lock(hashtext('walrelay'));
    if exists (select from walrelay.schema_version where version >= 2) then
        return;
    end if;
    -- All or none, and sooner than a deadlock with a running relay would be noticed.
    set local lock_timeout = '200ms';
    loop
        begin
            lock table walrelay.relay, walrelay.outbox, walrelay.backlog, walrelay.dead_letter;
            exit;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.3);
        end;
    end loop;
    perform set_config('lock_timeout', usual_timeout, true);

    -- Part of the relay's producer names, so that no other set-up shares them. A recovery draws anew.
    alter table walrelay.relay add incarnation bigint not null default hashtextextended(gen_random_uuid()::text, 0);
    -- The producer and the publishing id under which it may have gone to a stream. A row's is its id.
    alter table walrelay.backlog add run bigint;
    alter table walrelay.dead_letter add run bigint, add serial bigint;
    create index on walrelay.dead_letter (relay, serial) where sending;

    -- To find the letters that may go without reading those that rest. The collation keeps the
    -- planner from taking another index for these queries.
    create index on walrelay.dead_letter (relay collate "C", lane, history, commit_lsn, ordinal)
        where reason in ('unsendable', 'behind') and discarded_at is null;
    create index on walrelay.dead_letter (relay collate "C", route, due_at, history, commit_lsn, ordinal)
        where reason = 'unroutable' and discarded_at is null;
    create index on walrelay.dead_letter (relay collate "C", due_at)
        where due_at is not null and (lane is null or reason = 'unroutable');

    -- Queues the rows that meet a SQL condition, in the table's order, but for those that are queued
    -- or have a dead letter. It has its caller's rights. Returns how many it queued, or would queue.
    -- With `mostly_new` it looks each row up among the letters, and else it reads them all.
    drop function walrelay.enqueue;
    create function walrelay.enqueue(outbox integer, id_column text, created_column text, condition text,
        most bigint default null, pace float8 default null, dry_run boolean default false,
        mostly_new boolean default false)
    returns bigint language plpgsql
    -- Fail where a policy would hide rows. The backlog looks empty to the planner while it is filled.
    set row_security = off set enable_nestloop = off
    as $enqueue$
    declare
        source constant regclass := (select table_oid from walrelay.outbox o where o.id = enqueue.outbox);
        has_no_letter constant text := format(
            case when mostly_new then '(select count(*) %s) = 0' else 'not exists (select %s)' end,
            'from walrelay.dead_letter d where d.event_id = left(t.event_id, 512) and %s');
        id_is_number boolean;
        id_is_unique boolean;
        wanted text;
        sample text;
        queued bigint;
    begin
        select atttypid in ('int2'::regtype, 'int4'::regtype, 'int8'::regtype), attnotnull and exists (
            select from pg_index where indrelid = source and indisunique and indpred is null
                and indnkeyatts = 1 and indkey[0] = attnum)
        into id_is_number, id_is_unique from pg_attribute where attrelid = source and attname = id_column;
        if id_is_unique is not true then
            execute format('select quote_nullable(%1$I) from %2$s t where %3$s group by %1$I
                having count(*) > 1 or %1$I is null limit 1', id_column, source, condition) into sample;
            if sample is not null then
                raise 'the id % does not name one row of %', left(sample, 200), source
                    using errcode = 'WR002', hint = 'Name a unique column with --id-column.';
            end if;
        end if;
        wanted := format($$
            select event_id from (select format('%%s', %I), %s, ctid, convert_to(format('%%s', %s), 'UTF8') from %s t where %s)
                t (event_id, turn, place, created)
            where %s and %s
                and not exists (select from walrelay.backlog b where b.outbox = $1 and b.event_id = t.event_id)
            order by turn, place limit $2$$,
            id_column, coalesce(quote_ident(case when id_is_number then id_column else created_column end), '0'),
            coalesce(quote_ident(created_column), $$''$$), source, condition,
            format(has_no_letter, 'd.outbox = $1'),
            -- A new table may hold a copy of the old one's row, or use its id for another.
            format(has_no_letter, format('d.outbox = -$1 and position(created in row_values) > 0 and %L::boolean',
                created_column is not null or not id_is_number)));
        if dry_run then
            execute format('select count(*) from (%s) wanted', wanted) into queued using outbox, most;
        else
            execute format('insert into walrelay.backlog (outbox, event_id, pace)
                select $1, event_id, $3 from (%s) wanted', wanted) using outbox, most, pace;
            get diagnostics queued = row_count;
        end if;
        return queued;
    end
    $enqueue$;

    alter table walrelay.relay
        add shard integer not null default 0,
        add shards integer not null default 1,
        -- The --name that the shards have in common.
        add family text generated always as (
            case shards when 1 then name else regexp_replace(name, '_[0-9]+_of_[0-9]+$', '') end) stored,
        -- While the number of shards changes a family has two sets. Only one of them ever runs.
        add turn text not null default 'now' check (turn in ('past', 'now', 'next')),
        -- What commits from here on is the next set's.
        add ends_at pg_lsn,
        -- The --key-column by which shards divide logical messages.
        add message_key text;
    alter table walrelay.outbox
        -- The columns by which shards divide the rows.
        add key_column text,
        add id_column text,
        -- No row filter can read those, so the slot brings every row and the relay picks its own.
        add relay_picks boolean not null default false;

    -- The column with the earliest of these names, in any case.
    create or replace function walrelay.column_named(outbox oid, names text[]) returns text
    language sql stable as $column$
        select attname::text from pg_attribute, unnest(names) with ordinality wanted (name, rank)
        where attrelid = outbox and attnum > 0 and lower(attname) = lower(name) order by rank, attname <> name, attnum limit 1
    $column$;

    -- A row's shard, by the text of its key or else of its id. A dead letter keeps 512 characters of each.
    create or replace function walrelay.shard_of(key anyelement, id anycompatible, shards integer) returns integer
    language sql stable as $shard$
        select (hashtext(left(case when num_nulls(key) = 0 then format('%s', key) collate "C"
            else format('%s', id) collate "C" end, 512)) & 2147483647) % shards
    $shard$;

    -- The same in the words that a row filter allows, or NULL if the columns' types or collations have none.
    create or replace function walrelay.shard_filter(outbox oid, columns text[], shard integer, shards integer)
    returns text language sql stable as $filter$
        select format($$(hashtext(left(coalesce(%s, ''), 512)) & 2147483647) %% %s = %s$$,
            string_agg(format('textin(%s(%I))', typoutput, attname), ', ' order by rank), shards, shard)
        from unnest(columns) with ordinality wanted (name, rank)
            join pg_attribute on (attrelid, attname) = (outbox, name) join pg_type on pg_type.oid = atttypid
        -- What users define has an OID from 16384 up.
        having bool_and(attcollation < 16384
            and atttypid = any ('{text, varchar, bpchar, uuid, int2, int4, int8, numeric}'::regtype[]))
    $filter$;

    -- Whether the relay's own hash is this server's: that takes the same encoding and byte order.
    create or replace function walrelay.relay_can_pick() returns boolean language sql stable as $pick$
        select getdatabaseencoding() = 'UTF8' and hashtext('walrelay') = -483742906
    $pick$;

    -- How a publication covers one table. `entries` change whenever the table leaves it, even for a
    -- moment. `gaps` says what it leaves out now, and `gap` is the first as a sentence. It takes no lock.
    -- `check` runs the body by itself where there is no schema yet.
    drop function walrelay.coverage;
    create function walrelay.coverage(publication oid, outbox oid, out entries oid[], out gap text, out gaps text[])
    language sql stable as $coverage$
        select listed.entries, 'publication ' || pubname || ' ' || gaps[1], gaps
        from pg_publication p cross join pg_class c
            left join pg_publication_rel r on (prpubid, prrelid) = (p.oid, c.oid),
            lateral (select array(
                -- By pg_depend, since the catalog of published schemas came with Postgres 15.
                select entry from pg_depend member join pg_depend target using (classid, objid),
                    lateral (select member.objid union all
                        select xmin::text::oid from pg_depend where target.refclassid = 'pg_namespace'::regclass
                            and (classid, objid, refclassid) = ('pg_class'::regclass, c.oid, target.refclassid)) e (entry)
                where (member.refclassid, member.refobjid) = ('pg_publication'::regclass, p.oid)
                    and (target.refclassid, target.refobjid)
                        in (('pg_class'::regclass, c.oid), ('pg_namespace'::regclass, relnamespace))
            )) listed (entries),
            lateral (select array(select format(phrase, c.oid::regclass) from (values
                (not pubinsert, 'does not publish the inserts of %s'),
                (not puballtables and listed.entries = '{}', 'does not list %s'),
                (to_jsonb(r) ->> 'prqual' is not null, 'filters the rows of %s'),
                (to_jsonb(r) ->> 'prattrs' is not null, 'lists the columns of %s'),
                (relkind = 'p' and not pubviaroot, 'needs publish_via_partition_root = true for %s'),
                (relispartition and pubviaroot, 'may publish %s under the name of its parent')
            ) gaps (found, phrase) where found)) judged (gaps)
        where p.oid = $1 and c.oid = $2
    $coverage$;

    insert into walrelay.schema_version values (2, 1);
end
$walrelay$;
