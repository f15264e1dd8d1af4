# Untested: this file has not been built. See docs/guide/installing.md.

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path crates/tercet-cli --root /out

FROM debian:bookworm-slim
# Root certificates are for TLS to databases and servers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 tercet
COPY --from=build /out/bin/tercet /usr/local/bin/tercet
USER 10001
WORKDIR /data
EXPOSE 8808
ENTRYPOINT ["tercet"]
CMD ["serve"]
