-- Drops the slot, the publication and the relay's state, and the schema with its last relay.
-- It leaves the outbox and whatever was adopted. Unlike `walrelay remove`,
-- it does not look for undelivered events.
do $walrelay$
declare
    relay_name constant text := 'walrelay';
    -- NULL keeps it if it was adopted.
    keep_slot constant boolean := null;
    keep_publication constant boolean := null;
    removed walrelay.relay;
begin
    perform pg_advisory_xact_lock(hashtext('walrelay'));
    select * into removed from walrelay.relay where name = relay_name and source = 'wal';
    if found and not coalesce(keep_slot, removed.adopted_slot) then
        perform pg_drop_replication_slot(slot_name) from pg_replication_slots
        where slot_name = relay_name and database = current_database();
        if not coalesce(keep_publication, removed.adopted_publication) then
            execute format('drop publication if exists %I', removed.publication);
        end if;
    end if;
    delete from walrelay.backlog where outbox in (select id from walrelay.outbox where relay = relay_name);
    delete from walrelay.receipt where outbox in (select id from walrelay.outbox where relay = relay_name);
    delete from walrelay.relay where name = relay_name;
    if not exists (select from walrelay.relay) then
        drop view walrelay.publication;
        drop function walrelay.enqueue, walrelay.coverage, walrelay.column_named, walrelay.shard_of,
            walrelay.shard_filter, walrelay.relay_can_pick;
        drop table walrelay.backlog, walrelay.receipt, walrelay.dead_letter, walrelay.outbox, walrelay.relay,
            walrelay.letter_count, walrelay.schema_version;
        drop function walrelay.count_letters;
        begin
            drop schema walrelay;
        exception when dependent_objects_still_exist or insufficient_privilege then
            raise notice 'the schema walrelay is not the relay''s alone, so it stays';
        end;
    end if;
end
$walrelay$;
