name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { image: "mysql:8.4", admin: mysqladmin, python: "3.11", select: -m sql }
          - { image: "mariadb:10.11", admin: mariadb-admin, python: "3.13", select: "" }
    services:
      database:
        image: ${{ matrix.image }}
        env:
          MYSQL_ROOT_PASSWORD: test
        ports:
          - 33306:3306
        options: >-
          --health-cmd "${{ matrix.admin }} ping --host=127.0.0.1 --password=test"
          --health-interval 2s --health-retries 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make lint
      - run: sudo apt-get update && sudo apt-get install --yes nginx apache2 libapache2-mod-php php-fpm
      # Some tests start the runner's own mysqld in a temporary folder, which AppArmor forbids.
      - run: sudo apparmor_parser --remove /etc/apparmor.d/usr.sbin.mysqld || true
      - run: pipx install flowise-mcp==0.1.0
      - run: make test-all ARGS='${{ matrix.select }}'
        env:
          FLOWDROP_TEST_DATABASE_URL: mysql://root:test@127.0.0.1:33306/mysql
