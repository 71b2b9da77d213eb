# Put the .deb that scripts/package builds beside this file.
FROM debian:stable-slim
COPY softib_*.deb /tmp/
RUN apt-get update && apt-get install -y /tmp/softib_*.deb rdmacm-utils && rm -r /tmp/*.deb /var/lib/apt/lists/*
USER nobody
CMD softib run -- sh -c 'rping -s -C 5 & softib wait 7174; rping -c -a 127.0.0.1 -C 5 -V -v'
