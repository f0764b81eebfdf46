# From the project's root:
#   docker build -f packaging/Dockerfile -t fresco .
#   docker run --gpus all -p 127.0.0.1:8080:8080 -v fresco:/models -e LLAMA_API_KEY=KEY fresco serve -m diffusiongemma-26B-A4B-it-4bit
# With --build-arg FRESCO_ENV=default, the image has the CPU backend alone.
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
ARG FRESCO_ENV=cuda
COPY . /source
RUN /source/run install /opt/fresco

FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* && useradd fresco && install -d -o fresco /models
COPY --from=build /opt/fresco /usr/local
USER fresco
ENV FRESCO_MODELS_DIR=/models LLAMA_ARG_HOST=0.0.0.0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# The server listens on every address here, so it needs a key, unless it is given --require-api-key off.
ENV LLAMA_ARG_REQUIRE_API_KEY=on
EXPOSE 8080
ENTRYPOINT ["fresco"]
CMD ["serve"]
