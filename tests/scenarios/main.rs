//! The real binary between real servers. One test binary, so that scenarios can share them.

mod broker_faults;
mod check;
mod configuration;
mod database_faults;
mod dead_letters;
mod debezium;
mod deployment;
mod examples;
mod failover;
mod guards;
mod harness;
mod login;
mod main_job;
mod manual;
mod message;
mod operating;
mod outboxes;
mod recipes;
mod recover;
mod restarts;
mod setting_up;
mod shards;
mod standby;
mod steps;
mod streams;
mod upgrade;
