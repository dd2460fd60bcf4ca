apiVersion: v2
name: walrelay
description: Relays a Postgres outbox table to RabbitMQ through the WAL
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
