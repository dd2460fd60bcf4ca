-- The relay's own schema, as version 1 has it. Later files change it. Safe to repeat.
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
        -- Raised with each discard, so that the relay looks for letters that may now follow.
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

    -- How a publication that serves others too covers one table. `entries` change whenever the table
    -- leaves it, even for a moment, and `gap` says what it leaves out now. It takes no lock.
    create function walrelay.coverage(publication oid, outbox oid, out entries oid[], out gap text)
    language sql stable as $coverage$
        select listed.entries, 'publication ' || pubname || replace(case
            when not pubinsert then ' does not publish the inserts of %s'
            when not puballtables and listed.entries = '{}' then ' does not list %s'
            when exists (select from pg_publication_rel r where prpubid = p.oid and prrelid = c.oid
                and coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') is not null)
                then ' has a row filter or a column list for %s'
            when relkind = 'p' and not pubviaroot then ' needs publish_via_partition_root = true for %s'
            when relispartition and pubviaroot then ' may publish %s under the name of its parent'
        end, '%s', c.oid::regclass::text)
        from pg_publication p, pg_class c, lateral (select array(
            -- By pg_depend, since the catalog of published schemas came with Postgres 15.
            select entry from pg_depend member join pg_depend target using (classid, objid),
                lateral (select member.objid union all
                    select xmin::text::oid from pg_depend where target.refclassid = 'pg_namespace'::regclass
                        and (classid, objid, refclassid) = ('pg_class'::regclass, c.oid, target.refclassid)) e (entry)
            where (member.refclassid, member.refobjid) = ('pg_publication'::regclass, p.oid)
                and (target.refclassid, target.refobjid)
                    in (('pg_class'::regclass, c.oid), ('pg_namespace'::regclass, relnamespace))
        )) listed (entries)
        where p.oid = publication and c.oid = outbox
    $coverage$;

    -- Queues the rows that meet a SQL condition, in the table's order, but for those that are queued
    -- or have a dead letter. It has its caller's rights. Returns how many it queued, or would queue.
    create function walrelay.enqueue(outbox integer, id_column text, created_column text, condition text,
        most bigint default null, pace float8 default null, dry_run boolean default false)
    returns bigint language plpgsql
    -- Fail where a policy would hide rows. The backlog looks empty to the planner while it is filled.
    set row_security = off set enable_nestloop = off
    as $enqueue$
    declare
        source constant regclass := (select table_oid from walrelay.outbox o where o.id = enqueue.outbox);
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
            where not exists (select from walrelay.dead_letter d where d.outbox = $1 and d.event_id = left(t.event_id, 512))
                -- A new table may hold a copy of the old one's row, or use its id for another.
                and not exists (select from walrelay.dead_letter d where d.outbox = -$1 and d.event_id = left(t.event_id, 512)
                    and position(created in row_values) > 0 and %L::boolean)
                and not exists (select from walrelay.backlog b where b.outbox = $1 and b.event_id = t.event_id)
            order by turn, place limit $2$$,
            id_column, coalesce(quote_ident(case when id_is_number then id_column else created_column end), '0'),
            coalesce(quote_ident(created_column), $$''$$), source, condition, created_column is not null or not id_is_number);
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
end
$walrelay$;
