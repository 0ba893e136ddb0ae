# For moesaic.service: copy it to /etc/moesaic/config.yaml. The keys are the long flags of `moesaic serve`.
model: ibm-granite/granite-3.1-1b-a400m-instruct
quantization: w8a8
# Without this line, the server listens on all addresses if it has an API key, and otherwise on 127.0.0.1.
host: 127.0.0.1
port: 8000
