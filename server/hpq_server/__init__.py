"""The HTTP server with its web page, the MQTT publisher, and a typed client: `hpq_server.client.Client`."""
