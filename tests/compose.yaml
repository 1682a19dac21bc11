# The server for `make test-container`.
name: flowdrop-sidecar-test

services:
  mysql:
    image: mysql:8.4
    environment:
      MYSQL_ROOT_PASSWORD: test
    ports:
      - 127.0.0.1:33306:3306
    tmpfs: [/var/lib/mysql]
    healthcheck:
      # Over TCP, which the image opens only once it has set itself up.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --password=test]
      interval: 2s
      retries: 60
