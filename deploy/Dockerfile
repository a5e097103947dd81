# From the root of the checkout: docker build -f deploy/Dockerfile .

# The bundle is plain JavaScript, so one build serves every target platform.
FROM --platform=$BUILDPLATFORM node:24-slim AS build
WORKDIR /src
COPY . .
RUN npm ci --ignore-scripts --no-audit --no-fund
RUN node apps/manager/build.js

# The end-to-end tests make their image from this stage.
FROM gcr.io/distroless/nodejs24-debian13:nonroot
LABEL org.opencontainers.image.title=tutti org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /src/dist/ /app/
COPY --from=build /src/LICENSE /app/LICENSE
ENV PATH=/nodejs/bin NODE_ENV=production
# With these, glibc gives back what V8's parser and compilers have freed: see docs/performance.md.
ENV MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=32768
USER 65532:65532
WORKDIR /app
EXPOSE 8080 8081
# These flags keep V8's heap small: see docs/performance.md. Tests and the benchmark read them from this line.
ENTRYPOINT ["node", "--max-semi-space-size=2", "--scavenger-max-new-space-capacity-mb=1", "--heap-growing-percent=25", "--no-turbo-inlining", "/app/tutti.mjs"]
