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

    insert into walrelay.schema_version values (2, 1);
end
$walrelay$;
