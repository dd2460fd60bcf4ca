-- The relay's own schema and its publication. Run it as the outbox's owner, in a transaction if you
-- like. It must have committed before slot.sql runs. Safe to repeat.

-- The tables, as version 1 has them. The next block changes them, and brings the functions.
do $walrelay$
begin
    -- Several replicas of a deployment may run this at once.
    perform pg_advisory_xact_lock(hashtext('walrelay'));
    -- Not by to_regclass, whose cache may date from before the wait.
    if exists (select from pg_tables where schemaname = 'walrelay' and tablename = 'schema_version') then
        return;
    end if;
    if to_regnamespace('walrelay') is null then
        create schema walrelay;
    end if;

    -- A release that knows a version from `readable_from` up can run on this schema.
    create table walrelay.schema_version (
        version integer primary key,
        readable_from integer not null
    );
    insert into walrelay.schema_version values (1, 1);

    create table walrelay.relay (
        name text primary key,
        source text not null check (source in ('wal', 'poll')),
        -- slot.sql makes a new relay ready.
        phase text not null default 'new' check (phase in ('new', 'recovering', 'ready')),
        publication text not null,
        -- What was taken over is never altered, and dropped only on request.
        adopted_slot boolean not null default false,
        adopted_publication boolean not null default false,
        -- The adopted slot's last reader may still move it.
        awaits_handover boolean not null default false,
        -- What was set up, to notice when it is swapped.
        system_id bigint not null,
        publication_oid oid,
        publication_version text,
        publication_members oid[],
        -- Why the relay must not go on, where the catalog cannot show it.
        halted text,
        -- The number of slots replaced. WAL positions compare only within one history.
        history integer not null default 0,
        -- Raised by each relay that takes the slot. Every write checks it.
        epoch bigint not null default 0,
        holder bigint,
        -- For `status`: who took it and when, what holds it back, and the commit time of a late event.
        holder_name text,
        held_since timestamptz,
        blocker text,
        waiting_since timestamptz,
        writes bigint not null default 0,
        -- Stored before it is reported to the slot. All that committed before it is done.
        position pg_lsn,
        done_until timestamptz not null default now(),
        -- Past the position, events up to this one are done too, but for the exceptions.
        through_lsn pg_lsn,
        through_ordinal bigint,
        except_lsns pg_lsn[] not null default '{}',
        except_ordinals bigint[] not null default '{}',
        -- Up to here the slot may hold rows that are in the backlog too.
        overlap_until pg_lsn,
        -- Raised with each retry or discard, so that the relay looks for letters that may now follow.
        discards bigint not null default 0
    );

    create table walrelay.outbox (
        id integer generated always as identity primary key,
        relay text not null references walrelay.relay on delete cascade,
        name text not null,
        table_oid oid not null,
        -- A slot that a recovery kept may still hold rows of the tables that this one replaced.
        former_table_oids oid[] not null default '{}',
        -- True once slot.sql has queued the rows that were there, if `backfill` asks for them.
        ready boolean not null default false,
        backfill boolean not null,
        status_column text
    );

    create table walrelay.dead_letter (
        id bigint generated always as identity primary key,
        relay text not null references walrelay.relay on delete cascade,
        -- NULL for a logical message, and negated for a row of a table that has been replaced.
        outbox integer,
        -- The event's place in its source. A row read from the table has commit_lsn 0/0.
        history integer not null,
        commit_lsn pg_lsn not null,
        ordinal bigint not null,
        event_id text not null,
        key text,
        exchange text,
        routing_key text,
        -- Hashes of the key that it holds back and of its route.
        lane bigint,
        route bigint not null,
        reason text not null check (reason in ('unroutable', 'unsendable', 'behind', 'scheduled')),
        detail text not null,
        -- The whole row: [{"name", "kind", "declared"}], and for each a 32-bit length (-1 for NULL) and its text.
        row_columns text not null,
        row_values bytea not null,
        committed_at timestamptz not null,
        parked_at timestamptz not null default now(),
        -- Set by `retry`, or from the not-before column.
        due_at timestamptz,
        -- Under a rate limit it is due at infinity, until the relay has this many seconds to spend.
        pace float8,
        to_exchange text,
        to_routing_key text,
        -- The relay has taken it and may have published it, so it cannot be discarded.
        sending boolean not null default false,
        discarded_at timestamptz,
        discarded_by text,
        unique (relay, history, commit_lsn, ordinal)
    );
    create index on walrelay.dead_letter (event_id);
    create index on walrelay.dead_letter (relay, history, commit_lsn, ordinal) where pace is not null;
    create index on walrelay.dead_letter (relay, due_at) where due_at is not null;
    create index on walrelay.dead_letter (relay, history, commit_lsn, ordinal)
        where (reason <> 'scheduled' or sending) and discarded_at is null;
    create index on walrelay.dead_letter (relay, route, history, commit_lsn, ordinal)
        where reason = 'unroutable' and discarded_at is null;
    create index on walrelay.dead_letter (relay, reason, history, commit_lsn, ordinal) where discarded_at is null;
    create index on walrelay.dead_letter (relay, history, commit_lsn, ordinal) where discarded_at is not null;

    -- Summed by relay and reason, these rows count the letters. A discarded one counts as 'discarded'.
    create table walrelay.letter_count (
        relay text not null,
        reason text not null,
        count bigint not null
    );
    -- Where the application publishes all tables, a delete needs this.
    alter table walrelay.letter_count replica identity full;

    -- Adds a statement's changes, and folds in the rows that nobody else is folding. So a long
    -- `discard` and the relay never wait for each other here.
    create function walrelay.count_letters() returns trigger language plpgsql as $count$
    declare
        changes walrelay.letter_count[] := '{}';
    begin
        if tg_op = 'TRUNCATE' then
            delete from walrelay.letter_count;
        end if;
        if tg_op in ('INSERT', 'UPDATE') then
            changes := array(select (relay, state, count(*))::walrelay.letter_count from (
                select relay, case when discarded_at is null then reason else 'discarded' end as state from added) a
                group by relay, state);
        end if;
        if tg_op in ('DELETE', 'UPDATE') then
            changes := changes || array(select (relay, state, -count(*))::walrelay.letter_count from (
                select relay, case when discarded_at is null then reason else 'discarded' end as state from removed) r
                group by relay, state);
        end if;
        if exists (select from unnest(changes) group by relay, reason having sum(count) <> 0) then
            with folded as (
                delete from walrelay.letter_count
                where ctid = any (array(select ctid from walrelay.letter_count for update skip locked)) returning *)
            insert into walrelay.letter_count
            select relay, reason, sum(count) from (table folded union all select * from unnest(changes)) parts
            group by relay, reason having sum(count) <> 0;
        end if;
        return null;
    end
    $count$;
    create trigger count_inserts after insert on walrelay.dead_letter
        referencing new table as added execute function walrelay.count_letters();
    create trigger count_updates after update on walrelay.dead_letter
        referencing old table as removed new table as added execute function walrelay.count_letters();
    create trigger count_deletes after delete on walrelay.dead_letter
        referencing old table as removed execute function walrelay.count_letters();
    create trigger count_truncation after truncate on walrelay.dead_letter execute function walrelay.count_letters();

    -- Rows to send from the table: at set-up, after a recovery, in a replay, and when polling.
    create table walrelay.backlog (
        outbox integer not null,
        id bigint generated always as identity,
        event_id text not null,
        -- A replayed row waits until the relay has this many seconds to spend.
        pace float8,
        queued_at timestamptz not null default now(),
        primary key (outbox, id)
    );
    create index on walrelay.backlog (outbox, id) where pace is not null;

    -- Rows to mark or delete. A receipt is stored with the position, so a crash loses no mark.
    create table walrelay.receipt (
        id bigint generated always as identity primary key,
        outbox integer not null,
        event_ids text[] not null,
        sent boolean[] not null,
        failures integer[] not null,
        -- Once every transaction before this one has ended, a row that is not found is gone.
        horizon xid8 not null default pg_snapshot_xmax(pg_current_snapshot()),
        created_at timestamptz not null default now(),
        due_at timestamptz not null default now()
    );

    -- Any ALTER PUBLICATION shows in `version` or `members`, even one that was undone.
    create view walrelay.publication as
        select pubname::text as name, oid, xmin::text as version,
            array(select oid from pg_publication_rel where prpubid = p.oid order by oid) as members,
            pubinsert and pubviaroot as publishes_inserts
        from pg_publication p;
end
$walrelay$;

-- From version 1 to 2, for streams and shards. Relays of version 1 may run meanwhile.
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
    for attempts_left in reverse 60..0 loop
        begin
            lock table walrelay.relay, walrelay.outbox, walrelay.backlog, walrelay.dead_letter;
            exit;
        exception when lock_not_available or deadlock_detected then
            if attempts_left = 0 then
                raise 'the walrelay schema needs an upgrade, and its tables stay locked' using errcode = 'WR001',
                    hint = 'Let pg_dump or a long transaction end, and run `walrelay init`.';
            end if;
            perform pg_sleep(0.3);
        end;
    end loop;
    perform set_config('lock_timeout', usual_timeout, true);

    -- Part of the relay's producer names, so that no other set-up shares them. A recovery draws anew.
    alter table walrelay.relay add incarnation bigint not null default hashtextextended(gen_random_uuid()::text, 0);
    -- For each recent ledger, newest first: the number of its last record that parked an event, and its tag.
    alter table walrelay.relay add parkings bigint[] not null default '{}';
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
    drop function if exists walrelay.enqueue;
    create function walrelay.enqueue(outbox integer, id_column text, created_column text, condition text,
        most bigint default null, pace float8 default null, dry_run boolean default false,
        mostly_new boolean default false)
    returns bigint language plpgsql
    -- Fail where a policy would hide rows. The backlog looks empty to the planner while it is filled.
    set row_security = off set enable_nestloop = off set enable_bitmapscan = on
    as $enqueue$
    declare
        source constant regclass := (select table_oid from walrelay.outbox o where o.id = enqueue.outbox);
        -- A letter stays with its shard when a recovery divides the table anew.
        in_all_shards constant integer[] := array(
            select o.id from walrelay.outbox o join walrelay.relay r on r.name = o.relay
            where (table_oid, family) = (
                select own.table_oid, r.family from walrelay.outbox own join walrelay.relay r on r.name = own.relay
                where own.id = enqueue.outbox));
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
            format(has_no_letter, format('d.outbox = any (%L)', in_all_shards)),
            -- A new table may hold a copy of the old one's row, or use its id for another.
            format(has_no_letter, format('-d.outbox = any (%L) and position(created in row_values) > 0 and %L::boolean',
                in_all_shards, created_column is not null or not id_is_number)));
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
    create function walrelay.column_named(outbox oid, names text[]) returns text
    language sql stable as $column$
        select attname::text from pg_attribute, unnest(names) with ordinality wanted (name, rank)
        where attrelid = outbox and attnum > 0 and lower(attname) = lower(name) order by rank, attname <> name, attnum limit 1
    $column$;

    -- A row's shard, by the text of its key or else of its id. A dead letter keeps 512 characters of each.
    create function walrelay.shard_of(key anyelement, id anycompatible, shards integer) returns integer
    language sql stable as $shard$
        select (hashtext(left(case when num_nulls(key) = 0 then format('%s', key) collate "C"
            else format('%s', id) collate "C" end, 512)) & 2147483647) % shards
    $shard$;

    -- The same in the words that a row filter allows, or NULL if the columns' types or collations have none.
    create function walrelay.shard_filter(outbox oid, columns text[], shard integer, shards integer)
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
    create function walrelay.relay_can_pick() returns boolean language sql stable as $pick$
        select getdatabaseencoding() = 'UTF8' and hashtext('walrelay') = -483742906
    $pick$;

    -- How a publication covers one table. `entries` change whenever the table leaves it, even for a
    -- moment. `gaps` says what it leaves out now, and `gap` is the first as a sentence. It takes no lock.
    -- `check` runs the body by itself where there is no schema yet.
    drop function if exists walrelay.coverage;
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

-- For each relay:
do $walrelay$
declare
    relay_name constant text := 'walrelay';
    -- `walrelay sql --shard 0/N` prints the rest of this file once for each shard.
    family_name constant text := 'walrelay';
    shard_index constant integer := '0';
    shard_count constant integer := '1';
    message_key_name constant text := null;
    -- 'next' while `walrelay reshard` prepares the shards that will take over.
    relay_turn constant text := 'now';
    publication_name constant text := 'walrelay';
    source_name constant text := 'wal';
    -- Whether to take over a slot and a publication that are there: 'no', 'if-present', or
    -- 'publication', which also forbids making one.
    adopt constant text := 'no';
    recovering constant boolean := 'false';
    -- Publishing updates or deletes would make them fail on a table without a replica identity.
    options constant text := $$(publish = 'insert', publish_via_partition_root = true)$$;
    stranger regclass;
    published boolean;
    slot pg_replication_slots;
    adopts boolean;
    present_count integer;
begin
    perform pg_advisory_xact_lock(hashtext('walrelay'));
    select shards into present_count from walrelay.relay where family = family_name and turn = 'now';
    if relay_turn = 'now' and present_count <> shard_count then
        raise 'relay % is set up for --shard I/%', family_name, present_count using errcode = 'WR002',
            hint = 'Give that, or change the number with `walrelay reshard --shard 0/N`.';
    elsif not recovering and exists (select from walrelay.relay where name = relay_name) then
        return;
    elsif shard_count > 1 and source_name = 'wal' and current_setting('server_version_num')::integer < 150000 then
        raise 'shards need the row filters of Postgres 15 or later' using errcode = 'WR002',
            hint = 'Upgrade Postgres, or leave out --shard.';
    elsif shard_count > 1 and present_count is null and (adopt = 'publication'
        or adopt = 'if-present' and exists (select from pg_replication_slots where slot_name = family_name)) then
        raise 'shards cannot take over a slot or a publication' using errcode = 'WR002',
            hint = 'Take it over without --shard, and then run `walrelay reshard`.';
    elsif shard_count > 1 and relay_turn = 'now' then
        -- A release that knows no shards would set up a relay that overlaps them.
        update walrelay.schema_version set readable_from = 2 where version = 2;
    end if;
    published := source_name = 'wal' and exists (select from pg_publication where pubname = publication_name);
    adopts := published and coalesce((select adopted_publication from walrelay.relay where name = relay_name), true);
    select * into slot from pg_replication_slots where slot_name = relay_name and source_name = 'wal' and not recovering;
    if not recovering and ((adopt = 'no' or shard_count > 1) and (published or found) or relay_turn = 'next' and found) then
        raise 'a publication or slot named % exists, but no relay of this database made it',
            case when found then relay_name else publication_name end using errcode = 'WR002',
            hint = 'Choose another --name, take it over with --adopt if-present, or drop it if nothing uses it.';
    elsif found and (slot.database is distinct from current_database() or slot.plugin <> 'pgoutput'
        or slot.temporary or slot.two_phase) then
        raise 'slot % is not a plain pgoutput slot of this database, so it cannot be taken over', relay_name
            using errcode = 'WR002', hint = 'Choose another --name, and let the old reader drain its slot.';
    elsif source_name = 'wal' and not published and (found or adopt = 'publication' and shard_count = 1) then
        -- A publication that is younger than its slot would not cover what the slot holds.
        raise 'there is no publication % to take over', publication_name
            using errcode = 'WR002', hint = 'Name the right one with --publication.';
    elsif source_name = 'wal' and not published then
        execute format('create publication %I with %s', publication_name, options);
    elsif source_name = 'wal' and not adopts then
        -- Emptied, to be filled again below without any filter or column list that it has gained.
        execute format('alter publication %I set %s', publication_name, options);
        for stranger in select prrelid from pg_publication_rel r join pg_publication p on p.oid = prpubid
            where pubname = publication_name
        loop
            execute format('alter publication %I drop table only %s', publication_name, stranger);
        end loop;
    end if;

    insert into walrelay.relay (name, shard, shards, turn, message_key, source, publication, system_id,
        adopted_slot, awaits_handover, done_until,
        adopted_publication, publication_oid, publication_version, publication_members)
    select relay_name, shard_index, shard_count, relay_turn, message_key_name,
        source_name, publication_name, system_identifier,
        -- Nothing tells how old the events in an adopted slot are.
        taken, taken, case when taken then '2000-01-01Z' else now() end,
        adopts, oid, version, case when adopts then '{}' else members end
    from pg_control_system() left join walrelay.publication on name = publication_name,
        (select slot.slot_name is not null) slots (taken)
    on conflict (name) do update set
        adopted_publication = excluded.adopted_publication,
        system_id = excluded.system_id,
        publication_oid = excluded.publication_oid,
        publication_version = excluded.publication_version,
        publication_members = excluded.publication_members;
end
$walrelay$;

-- For each outbox table:
do $walrelay$
declare
    relay_name constant text := 'walrelay';
    outbox_name constant text := 'outbox';
    recovering constant boolean := 'false';
    -- What to do with the rows in the table: 'send', 'skip', 'send-unless-adopted', or 'ask' to stop
    -- if there are any.
    existing constant text := 'ask';
    -- Where a column holds a poller's status, only pending rows are sent. NULL looks for `status`
    -- beside `topic`, and '' says that there is none.
    status_name constant text := null;
    -- Unless this is given, the column must hold only the usual words.
    pending_status constant text := null;
    -- Without a status, the first of these columns that is there tells whether a row was sent.
    sent_at_names constant text[] := '{}';
    -- For shards.
    key_names constant text[] := '{}';
    id_name constant text := 'id';

    outbox_table constant regclass := outbox_name::regclass;
    names constant text[] := array(select attname from pg_attribute where attrelid = outbox_table);
    status text := nullif(coalesce(status_name, (
        select min(name) from unnest(names) name where lower(name) = 'status' and 'topic' ilike any (names))), '');
    sample text;
    owner walrelay.relay;
    skips boolean;
    covered record;
    registered walrelay.outbox;
    share text;
begin
    perform pg_advisory_xact_lock(hashtext('walrelay'));
    select * into strict owner from walrelay.relay where name = relay_name;
    skips := existing = 'skip' or owner.turn = 'next' or existing = 'send-unless-adopted' and owner.adopted_slot and owner.phase = 'new';
    if recovering then
        update walrelay.outbox set name = outbox_name, table_oid = outbox_table, ready = false, backfill = true,
            former_table_oids = array_remove(former_table_oids || table_oid, outbox_table::oid), status_column = status
        where relay = relay_name and (table_oid = outbox_table or name = outbox_name);
    else
        perform from walrelay.outbox where relay = relay_name and (table_oid = outbox_table or name = outbox_name);
        if found then
            return;
        end if;
    end if;

    if not found then
        if recovering or skips then
            null;
        elsif status is not null and pending_status is null then
            execute format($$select string_agg(quote_nullable(word), ', ') from (
                select distinct %I::text as word from %s) words
                where word is null or word not in ('pending', 'sent', 'failed')$$, status, outbox_table) into sample;
            if sample is not null then
                raise 'rows of % have the status %', outbox_table, left(sample, 200) using errcode = 'WR002',
                    hint = 'Name your words with --pending-status, --sent-status and --failed-status.';
            end if;
        elsif status is null and existing = 'ask' and walrelay.column_named(outbox_table, sent_at_names) is null then
            execute format('select 1 from %s limit 1', outbox_table) into sample;
            if sample is not null then
                raise '% has rows already', outbox_table using errcode = 'WR002',
                    hint = 'Give --existing send to publish them, or --existing skip to start with the next one.';
            end if;
        end if;
        insert into walrelay.outbox (relay, name, table_oid, backfill, status_column, former_table_oids)
        values (relay_name, outbox_name, outbox_table, recovering or not skips, status,
            -- An adopted slot may hold rows from before publish_via_partition_root was set.
            array(select relid from pg_partition_tree(outbox_table) where level > 0 and owner.adopted_slot));
    end if;

    if owner.shards > 1 then
        if (select count(walrelay.column_named(outbox_table, array[name])) from unnest(key_names) name) > 1 then
            raise '% has more than one column that could be the key', outbox_table
                using errcode = 'WR002', hint = 'Name it with --key-column.';
        end if;
        update walrelay.outbox set key_column = walrelay.column_named(outbox_table, key_names),
            id_column = walrelay.column_named(outbox_table, array[id_name])
        where relay = relay_name and table_oid = outbox_table returning * into registered;
        if registered.id_column is null then
            raise '% has no column %', outbox_table, id_name using errcode = 'WR002', hint = 'Name one with --id-column.';
        end if;
        -- A slot that a recovery keeps may hold rows that no filter has seen.
        select walrelay.shard_filter(outbox_table, array[registered.key_column, registered.id_column], owner.shard, owner.shards)
        into share where not registered.relay_picks;
        if share is null and owner.source = 'wal' and not walrelay.relay_can_pick() then
            raise 'no row filter can read the key or the id of %', outbox_table using errcode = 'WR002',
                hint = 'Outside UTF8, shards need text, uuid or number columns with a built-in collation.';
        end if;
        update walrelay.outbox set relay_picks = share is null where id = registered.id;
    end if;

    if owner.adopted_publication then
        select * into covered from walrelay.coverage(owner.publication_oid, outbox_table);
        if covered.gap is not null then
            raise '%', covered.gap using errcode = 'WR002',
                hint = 'An adopted publication is never altered for you: run ALTER PUBLICATION yourself.';
        end if;
        update walrelay.relay set publication_members = publication_members || covered.entries where name = relay_name;
    elsif owner.source = 'wal' then
        execute format('alter publication %I add table only %s %s', owner.publication, outbox_table, 'where (' || share || ')');
        update walrelay.relay set publication_members = publication_members || (
            select oid from pg_publication_rel where prpubid = publication_oid and prrelid = outbox_table)
        where name = relay_name;
    end if;
end
$walrelay$;
