-- The relay's own schema and its publication. Run it as the outbox's owner, in a transaction if you
-- like. It must have committed before slot.sql runs. Safe to repeat.
\ir schema/1.sql
\ir schema/2.sql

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
            hint = 'Give that, or change the number with `walrelay reshard`.';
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
