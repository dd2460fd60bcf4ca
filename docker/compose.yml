# Postgres, RabbitMQ and the relay, to try or to develop against:
#   docker compose --file docker/compose.yml up --build
# The passwords are no secret, so every port is on loopback.
name: walrelay

x-walrelay: &walrelay
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    WALRELAY_DATABASE_URL: postgres://shop:shop@postgres:5432/shop
    WALRELAY_BROKER_URL: amqp://shop:shop@rabbitmq:5672
    WALRELAY_BIND: "events=#"
    WALRELAY_LISTEN: 0.0.0.0:9464
    # The console is on if your environment has this.
    WALRELAY_CONSOLE_TOKEN:
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: shop
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, since the server that creates the database listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, shop]
      interval: 2s
      retries: 60

  rabbitmq:
    image: rabbitmq:4.2-management
    # The node finds its data by its host name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: shop
      RABBITMQ_DEFAULT_PASS: shop
    ports:
      - "127.0.0.1:${RABBITMQ_PORT:-5672}:5672"
      - "127.0.0.1:${RABBITMQ_UI_PORT:-15672}:15672"
    volumes: ["rabbitmq:/var/lib/rabbitmq"]

  init:
    <<: *walrelay
    command: [init]
    depends_on:
      postgres: {condition: service_healthy}

  relay:
    <<: *walrelay
    command: [run]
    ports: ["127.0.0.1:${RELAY_PORT:-9464}:9464"]
    # A stop waits for confirms, and then stores the position.
    stop_grace_period: 45s
    depends_on:
      init: {condition: service_completed_successfully}
      # The relay waits for the broker by itself.
      rabbitmq: {condition: service_started}

volumes:
  postgres:
  rabbitmq:
