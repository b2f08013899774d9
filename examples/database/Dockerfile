# Build at the repository's root, which go.mod's replace directive points to:
#   docker build -f examples/database/Dockerfile -t database-operator .
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -C examples/database -ldflags=-s -o /out/database .

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/database /database
USER 65532:65532
ENTRYPOINT ["/database"]
