# Joins the Docker network of an existing site:
#   DRUPAL_NETWORK=mysite_default docker compose -f deploy/compose.yaml up --build --detach
# A proxy on that network reaches it at flowdrop-sidecar:8000, and one on the host at 127.0.0.1:8000.
name: flowdrop-sidecar

services:
  flowdrop-sidecar:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    env_file: ${FLOWDROP_ENV_FILE:-sidecar.env}
    ports:
      - 127.0.0.1:8000:8000
    networks: [site]
    restart: unless-stopped
    stop_grace_period: 35s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 65536
    logging:
      driver: local

networks:
  site:
    external: true
    name: ${DRUPAL_NETWORK:?Name the Docker network of the Drupal site}
