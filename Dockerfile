FROM python:3.11-slim AS build
RUN python -m venv /opt/lowtide
ENV PATH=/opt/lowtide/bin:$PATH
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY app app
COPY workers workers
COPY migrations migrations
RUN --mount=type=cache,target=/root/.cache/pip pip install -c requirements.lock '.[onnxruntime]'

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home lowtide \
    && install -d -m 700 -o lowtide -g lowtide /var/lib/lowtide
COPY --from=build /opt/lowtide /opt/lowtide
ENV PATH=/opt/lowtide/bin:$PATH \
    LOWTIDE_DATA_DIR=/var/lib/lowtide \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/lowtide
# Compiled as the user who will load them, so that no job waits for the compiler.
RUN python -m lowtide.pipeline.warm
VOLUME /var/lib/lowtide
EXPOSE 8000
ENTRYPOINT ["lowtide"]
CMD ["serve", "--host", "0.0.0.0", "--require-keys"]
