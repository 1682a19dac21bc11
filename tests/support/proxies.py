"""The shipped proxy files under real nginx and Apache, with PHP standing in for Drupal."""

import getpass
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from app.install.files import replacing
from app.install.proxy import ProxyOptions, new_secret, render_proxy_files
from app.settings.site_file import parse_site_file
from tests.support.processes import Process, free_port

PHP_FPM = ("php-fpm", *(f"php-fpm8.{minor}" for minor in range(6)))
BALANCER = "127.0.0.2"
BEHIND_BALANCER = {"balancers": (f"{BALANCER}/32", "10.0.0.0/8")}

# Headers named X-Stand-In-* steer its answer.
_STAND_IN = """<?php
http_response_code((int) ($_SERVER['HTTP_X_STAND_IN_STATUS'] ?? 200));
header('Content-Type: application/json');
header('Cache-Control: must-revalidate, no-cache, private');
header('X-Drupal-Cache-Tags: ' . str_repeat('t', (int) ($_SERVER['HTTP_X_STAND_IN_TAGS'] ?? 1)));
file_put_contents(__DIR__ . '/../drupal.log', $_SERVER['REQUEST_URI'] . "\\n", FILE_APPEND);
$seen = ['REMOTE_ADDR', 'HTTPS', 'SCRIPT_NAME'];
array_push($seen, 'HTTP_X_FORWARDED_FOR', 'HTTP_X_FORWARDED_PROTO', 'HTTP_X_FORWARDED_HOST');
echo json_encode([
  'drupal' => $_SERVER['REQUEST_METHOD'] . ' ' . $_SERVER['REQUEST_URI'],
  'query' => $_SERVER['QUERY_STRING'],
  'body' => file_get_contents('php://input'),
  'cookie' => $_SERVER['HTTP_COOKIE'] ?? NULL,
  'host' => $_SERVER['HTTP_HOST'],
  'seen' => array_map(fn($name) => $_SERVER[$name] ?? NULL, array_combine($seen, $seen)),
]);
"""

_NGINX = """
daemon off; pid {folder}/pid; error_log stderr; user {user};
worker_rlimit_nofile 16384;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    types {{ text/html html; }}
    client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi; uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    gzip on; gzip_types application/json;
    {http}
    include */flowdrop-http.conf;
    server {{
        listen 127.0.0.1:{port};
        root {folder}/web;
        {above}
        include */flowdrop-server.conf;
        {below}
        location / {{ try_files $uri /index.php?$query_string; }}
        location ~ ^(/a|/b|/c|/intra\\.net)/(?!index\\.php$) {{
            try_files $uri $1/index.php?$args;
        }}
        location ~ \\.php$ {{
            {inside}
            include fastcgi_params;
            fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name;
            fastcgi_pass 127.0.0.1:{php};
        }}
    }}
}}
"""

_APACHE_MODULE_FOLDER = Path("/usr/lib/apache2/modules")
_APACHE_MODULES = (
    "authz_core authz_host setenvif headers rewrite slotmem_shm proxy proxy_http"
    " proxy_fcgi proxy_balancer lbmethod_byrequests filter deflate brotli alias"
)
_APACHE = """
ServerName localhost
PidFile {folder}/pid
DefaultRuntimeDir {folder}
ErrorLog {folder}/apache.log
Define APACHE_LOG_DIR {folder}
User nobody
Group nogroup
AddOutputFilterByType BROTLI_COMPRESS;DEFLATE application/json
<FilesMatch "\\.php$">
    SetHandler {handler}
</FilesMatch>
{http}
Include {folder}/site*/flowdrop-global.conf
Listen 127.0.0.1:{port}
<VirtualHost 127.0.0.1:{port}>
    DocumentRoot {folder}/web
    {above}
    IncludeOptional {folder}/site*/flowdrop-vhost.conf
    {below}
    <Directory {folder}/web>
        {inside}
    </Directory>
</VirtualHost>
"""
_PREFORK = "StartServers 10\nServerLimit 10\nMaxRequestWorkers 10\nKeepAlive Off\n"
# Where a test can put lines of the site's own: for the whole server, around the include line, or
# in its PHP block.
_OWN_LINES = dict.fromkeys(("http", "above", "below", "inside"), "")
_HTACCESS = """CGIPassAuth On
RewriteEngine on
RewriteCond %{REQUEST_FILENAME} !-f
RewriteRule ^ index.php [L]
"""


def php(program, folder, workers=4):
    (folder / "drupal.log").touch()
    (folder / "drupal.log").chmod(0o666)
    (folder / "web").mkdir()
    (folder / "web" / "index.php").write_text(_STAND_IN)
    (folder / "web" / ".htaccess").write_text(_HTACCESS)
    port = free_port()
    (folder / "php.conf").write_text(
        f"[global]\nerror_log = {folder}/php.log\n[site]\nuser = {getpass.getuser()}\n"
        f"listen = 127.0.0.1:{port}\npm = static\npm.max_children = {workers}\n"
    )
    command = [program, "-n", "--nodaemonize", "--allow-to-run-as-root", "-y", folder / "php.conf"]
    return Process(command, port, folder / "php.log")


def install(kind, folder, php_port, sidecar_ports, site=None, languages=(), files=None, **changes):
    """Writes one site's proxy files: rendered, or an earlier release's from the folder `files`."""
    sidecars = tuple(f"127.0.0.1:{port}" for port in sidecar_ports)
    options = ProxyOptions(sidecars, secret=new_secret())._replace(**changes)
    proxy = kind.removesuffix("2")
    if files:
        texts = {path.name: path.read_text() for path in (files / proxy).iterdir()}
        for old, new in {
            "127.0.0.1:8000": sidecars[0],
            "127.0.0.1:8081": f"127.0.0.1:{free_port()}",
            "/var/log/nginx": str(folder),
            "/var/www/drupal/web": f"{folder}/web",
            "unix:/run/php/php-fpm.sock": f"127.0.0.1:{php_port}",
        }.items():
            texts = {name: text.replace(old, new) for name, text in texts.items()}
    else:
        site_file = parse_site_file({"format": 1} | (site or {}))
        for path in {url.path for url in site_file.urls} - {""}:
            if not (subdirectory := folder / f"web{path}").exists():
                subdirectory.symlink_to(".")
        texts = render_proxy_files(proxy, site_file, languages, options)
    with replacing(folder / f"site{sidecar_ports[0]}", texts, private=()):
        pass


class Proxy(Process):
    @property
    def folder(self):
        return self.log_path.parent

    def close(self):
        """Ends it without waiting for its requests. Apache's parent must free its shared memory."""
        if self.popen.poll() is None:
            workers = self.workers
            self.popen.terminate()
            for worker in workers:
                with suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)
        self.popen.wait(60)

    def restart(self):
        self.stop()
        self.start()

    def edit(self, old, new):
        """Changes the site's own configuration."""
        path = self.command[-1]
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        self.restart()

    def remove_include_line(self):
        for name in ("flowdrop-server.conf", "flowdrop-vhost.conf"):
            for included in self.folder.glob(f"site*/{name}"):
                included.unlink()
        self.restart()

    def drupal_requests(self):
        return (self.folder / "drupal.log").read_text().splitlines()


def nginx(program, folder, php_port, **own):
    port = free_port()
    (folder / "fastcgi_params").write_text(Path("/etc/nginx/fastcgi_params").read_text())
    values = {"folder": folder, "port": port, "php": php_port, "user": getpass.getuser()}
    config = _NGINX.format(**values, **_OWN_LINES | own)
    (folder / "nginx.conf").write_text(config)
    return Proxy([program, "-c", folder / "nginx.conf"], port, folder / "nginx.log")


def apache(program, folder, php_port, prefork=False, mod_php=False, remoteip=False, **own):
    port = free_port()
    names = ["mpm_prefork" if prefork else "mpm_event", *_APACHE_MODULES.split()]
    if remoteip:
        names.append("remoteip")
    modules = "".join(
        f"LoadModule {name}_module {_APACHE_MODULE_FOLDER}/mod_{name}.so\n" for name in names
    )
    modules += _PREFORK * prefork
    handler = f"proxy:fcgi://127.0.0.1:{php_port}"
    if mod_php:
        library = next(_APACHE_MODULE_FOLDER.glob("libphp*.so"), None)
        modules += f"LoadModule php_module {library or pytest.skip('mod_php is not installed')}\n"
        handler = "application/x-httpd-php"
    # Without the first block, Apache would also read any .htaccess in the temporary folder.
    directory = "<Directory />\nAllowOverride None\n</Directory>\n"
    directory += f"<Directory {folder}/web>\nAllowOverride All\n</Directory>\n"
    config = _APACHE.format(folder=folder, port=port, handler=handler, **_OWN_LINES | own)
    (folder / "apache.conf").write_text(modules + directory + config)
    command = [program, "-DFOREGROUND", "-f", folder / "apache.conf"]
    return Proxy(command, port, folder / "apache.log")


def who(reply):
    return reply.status, "sidecar" if "X-FlowDrop-Sidecar" in reply.headers else "drupal"
