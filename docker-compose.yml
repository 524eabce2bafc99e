# Onceward in containers. See docs/local-stack.md.
name: onceward

x-onceward: &onceward
  build: .
  volumes:
    - home:/var/lib/onceward

x-service: &service
  <<: *onceward
  restart: unless-stopped
  environment:
    ONCEWARD_KAFKA__BOOTSTRAP_SERVERS: kafka:9092
  # In memory, so that a restarted container doesn't find its old ready file.
  tmpfs: [/tmp]
  healthcheck:
    test: [CMD, test, -e, /tmp/ready]
    interval: 2s
    retries: 60

services:
  # Makes the keys and onceward.toml once. Later runs keep them, and check the adapters.
  init:
    <<: *onceward
    env_file: &providers
      - {path: providers.env, required: false}
    entrypoint:
      - onceward
      - init
      - --kafka=127.0.0.1:${KAFKA_PORT:-19092}
      - --postgres=postgresql://onceward@postgres:5432/onceward
    network_mode: none

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: onceward
      POSTGRES_PASSWORD_FILE: /var/lib/onceward/keys/postgres.key
      POSTGRES_INITDB_ARGS: --auth=scram-sha-256 --data-checksums
    volumes:
      - home:/var/lib/onceward:ro
      - postgres:/var/lib/postgresql/data
    networks: [ledger]
    healthcheck:
      # Over TCP, which the temporary server of the first start doesn't answer.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=onceward]
      interval: 2s
      retries: 60
    depends_on:
      init: {condition: service_completed_successfully}

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_NODE_ID: "1"
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LISTENERS: SERVICES://:9092,AGENTS://:${KAFKA_PORT:-19092},CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:9092,AGENTS://127.0.0.1:${KAFKA_PORT:-19092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,AGENTS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Kafka otherwise acknowledges before it syncs, and one node has no replica to fall back on.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_HEAP_OPTS: -Xms128m -Xmx512m
    volumes:
      - kafka:/var/lib/kafka/data
    ports:
      - 127.0.0.1:${KAFKA_PORT:-19092}:${KAFKA_PORT:-19092}
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:9092", --list]
      interval: 15s
      timeout: 30s
      retries: 10

  writer:
    <<: *service
    command: [run, writer, --ready-file, /tmp/ready]
    networks: [default, ledger]
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}

  # It is not on the ledger's network, so it can't reach Postgres.
  worker:
    <<: *service
    command: [run, worker, --ready-file, /tmp/ready]
    env_file: *providers
    # Time to finish the provider calls under way. A call cut short stays unknown.
    stop_grace_period: 2m
    depends_on:
      writer: {condition: service_healthy}

  # `docker compose run --rm cli issue ...`. It shares Kafka's loopback, so one capability file
  # works both here and on the host.
  cli:
    <<: *onceward
    profiles: [cli]
    network_mode: service:kafka
    volumes:
      - home:/var/lib/onceward
      - agents:/home/onceward
    depends_on:
      writer: {condition: service_healthy}

networks:
  ledger:
    internal: true

volumes:
  agents:
  home:
  kafka:
  postgres:
