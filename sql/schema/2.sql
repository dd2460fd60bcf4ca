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

    insert into walrelay.schema_version values (2, 1);
end
$walrelay$;
