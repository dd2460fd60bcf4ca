# From the repository's root: docker build --file docker/Dockerfile --tag walrelay .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package walrelay \
    && docker/rootfs.sh target/release/walrelay /rootfs

FROM scratch
LABEL org.opencontainers.image.title="walrelay" \
      org.opencontainers.image.description="Relays a Postgres outbox table to RabbitMQ through the WAL"
COPY --from=build /rootfs /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["walrelay"]
CMD ["run"]
