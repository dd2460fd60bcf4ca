-- The replication slot, and the rows that were there before it. Run it outside a transaction, after
-- setup.sql has committed. It waits for open transactions. It never replaces a slot that was lost.
do $walrelay$
declare
    relay_name constant text := 'walrelay';
    recovering constant boolean := 'false';
    relay walrelay.relay;
begin
    perform pg_advisory_xact_lock(hashtext('walrelay'));
    select * into strict relay from walrelay.relay where name = relay_name;
    if relay.phase = 'recovering' and not recovering then
        raise 'a recovery of % was interrupted', relay_name
            using errcode = 'WR001', hint = 'Run `walrelay recover` again.';
    elsif relay.source = 'poll' or exists (select from pg_replication_slots where slot_name = relay_name) then
        null;
    elsif relay.phase = 'ready' then
        raise 'slot % is missing, so events may have been missed', relay_name
            using errcode = 'WR001', hint = 'Run `walrelay recover`.';
    elsif current_setting('wal_level') <> 'logical' then
        raise 'wal_level is %, and a slot needs logical', current_setting('wal_level')
            using errcode = 'WR001',
            hint = 'Run ALTER SYSTEM SET wal_level = logical and restart Postgres. On RDS set '
                'rds.logical_replication = 1, on Cloud SQL cloudsql.logical_decoding = on.';
    else
        -- Decoding another session's DDL fails here unless the call has a subtransaction of its own.
        begin
            execute format($$select pg_create_logical_replication_slot($1, 'pgoutput' %s)$$,
                case when current_setting('server_version_num')::integer >= 170000 then ', failover => true' end)
                using relay_name;
        exception when duplicate_object then
            raise;
        end;
    end if;

    update walrelay.relay set phase = case when recovering then phase else 'ready' end,
        position = coalesce(position, (select confirmed_flush_lsn from pg_replication_slots
            where slot_name = relay_name and source = 'wal'))
    where name = relay_name and phase <> 'ready';
end
$walrelay$;

-- For each outbox table:
do $walrelay$
declare
    relay_name constant text := 'walrelay';
    outbox_name constant text := 'outbox';
    id_name constant text := 'id';
    created_name constant text := 'created_at';
    pending_status constant text := 'pending';
    -- Without a status, the first of these columns that is there tells whether a row was sent.
    sent_at_names constant text[] := '{}';
    -- Which rows are events, in SQL.
    condition constant text := 'true';

    registered walrelay.outbox;
    owner walrelay.relay;
    wanted text;
    writers text[];
begin
    perform pg_advisory_xact_lock(hashtext('walrelay'));
    select * into strict registered from walrelay.outbox where relay = relay_name and table_oid = outbox_name::regclass;
    if registered.ready then
        return;
    end if;

    -- A polling relay finds its rows by itself.
    select * into strict owner from walrelay.relay where name = relay_name;
    if registered.backfill and owner.source = 'wal' then
        -- A commit that the stream lacks may not be visible yet. Its lock outlasts that moment.
        loop
            select array_agg(virtualtransaction) into writers from pg_locks
            where database = (select oid from pg_database where datname = current_database())
                and (relation = registered.table_oid or relation in (select relid from pg_partition_tree(registered.table_oid)))
                and mode = 'RowExclusiveLock' and (writers is null or virtualtransaction = any (writers));
            exit when writers is null;
            perform pg_sleep(0.01);
        end loop;

        wanted := concat_ws(' and ', condition,
            coalesce(quote_ident(registered.status_column) || ' = ' || quote_literal(pending_status),
                quote_ident(walrelay.column_named(registered.table_oid, sent_at_names)) || ' is null'),
            case when owner.shards > 1 then format('walrelay.shard_of(%s, %s, %s) = %s',
                coalesce(quote_ident(registered.key_column), 'null::text'), quote_ident(registered.id_column),
                owner.shards, owner.shard) end);
        if walrelay.enqueue(registered.id, coalesce(walrelay.column_named(registered.table_oid, array[id_name]), id_name),
            walrelay.column_named(registered.table_oid, array[created_name]), wanted) > 0
        then
            update walrelay.relay set overlap_until = pg_current_wal_insert_lsn() where name = relay_name;
        end if;
    end if;
    update walrelay.outbox set ready = true where id = registered.id;
end
$walrelay$;
