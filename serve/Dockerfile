# The gateway, without torch. Build from the repository's root.
FROM python:3.12-slim
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[gateway]" && rm -r /src
RUN useradd --create-home reactune && install -d -m 700 -o reactune /traffic
USER reactune
ENTRYPOINT ["reactune"]
