# n8n with oncehook in front of it, behind Caddy. The guide is docs/n8n.md.
name: oncehook

services:
  oncehook:
    build: ..
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 330s  # it waits for attempts under way, each up to its timeout
    env_file: .env
    environment:
      ONCEHOOK_CONFIG: /config/oncehook.toml
      ONCEHOOK_PUBLIC_URL: https://hooks.${DOMAIN:?Set DOMAIN in deploy/.env}
      ONCEHOOK_ADMIN_URL: https://oncehook.${DOMAIN}
      ONCEHOOK_CALLBACK_URL: http://oncehook:8470
      ONCEHOOK_TRUSTED_PROXIES: 172.30.84.2
    volumes:
      - ./config:/config:ro
      - oncehook:/data

  n8n:
    image: n8nio/n8n:2.41.1
    restart: unless-stopped
    stop_grace_period: 45s
    environment:
      N8N_HOST: n8n.${DOMAIN}
      N8N_EDITOR_BASE_URL: https://n8n.${DOMAIN}
      N8N_WEBHOOK_URL: https://n8n.${DOMAIN}
      N8N_PROXY_HOPS: "1"
    healthcheck:
      # /healthz is 200 before webhooks work.
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5678/healthz/readiness"]
      interval: 10s
      start_period: 60s
    volumes:
      - n8n:/home/node/.n8n

  caddy:
    image: caddy:2.11
    restart: unless-stopped
    ports: ["80:80", "443:443"]
    environment:
      DOMAIN: ${DOMAIN}
      MOVED_PATHS: ${MOVED_PATHS:-/nothing-has-moved}
    networks:
      default:
        ipv4_address: 172.30.84.2  # the one address whose X-Forwarded-For oncehook believes
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy:/data

networks:
  default:
    ipam:
      config:
        - subnet: 172.30.84.0/24
          ip_range: 172.30.84.128/25

volumes:
  oncehook:
  n8n:
  caddy:
