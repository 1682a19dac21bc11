"""The shipped proxy files under real nginx and Apache, with PHP standing in for Drupal."""

import getpass
from pathlib import Path

from tests.support.processes import ROOT, Process, free_port

BALANCER = "127.0.0.0/8"

_STAND_IN = """<?php
http_response_code((int) ($_SERVER['HTTP_X_STAND_IN_STATUS'] ?? 200));
echo json_encode([
  'drupal' => $_SERVER['REQUEST_METHOD'] . ' ' . $_SERVER['REQUEST_URI'],
  'query' => $_SERVER['QUERY_STRING'],
  'body' => file_get_contents('php://input'),
  'cookie' => $_SERVER['HTTP_COOKIE'] ?? NULL,
  'host' => $_SERVER['HTTP_HOST'],
]);
"""

_NGINX = """
daemon off; pid {folder}/pid; error_log stderr; user {user};
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi; uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    include flowdrop-http.conf;
    server {{
        listen 127.0.0.1:{port};
        root {folder}/web;
        include flowdrop-server.conf;
        location / {{ try_files $uri /index.php?$query_string; }}
        location ~ \\.php$ {{
            include fastcgi_params;
            fastcgi_param SCRIPT_FILENAME $document_root/index.php;
            fastcgi_pass 127.0.0.1:{php};
        }}
    }}
}}
"""

_APACHE_MODULES = (
    "mpm_event authz_core setenvif headers rewrite remoteip slotmem_shm proxy proxy_http proxy_fcgi"
    " proxy_balancer lbmethod_byrequests filter deflate"
)
_APACHE = """
ServerName localhost
PidFile {folder}/pid
DefaultRuntimeDir {folder}
ErrorLog {folder}/apache.log
Define APACHE_LOG_DIR {folder}
User nobody
Group nogroup
AddOutputFilterByType DEFLATE application/json
<FilesMatch "\\.php$">
    SetHandler proxy:fcgi://127.0.0.1:{php}
</FilesMatch>
Include {folder}/flowdrop-global.conf
Listen 127.0.0.1:{port}
<VirtualHost 127.0.0.1:{port}>
    DocumentRoot {folder}/web
    Include {folder}/flowdrop-vhost.conf
</VirtualHost>
"""
_HTACCESS = "RewriteEngine on\nRewriteCond %{REQUEST_FILENAME} !-f\nRewriteRule ^ index.php [L]\n"


def php(program, folder):
    (folder / "web").mkdir()
    (folder / "web" / "index.php").write_text(_STAND_IN)
    (folder / "web" / ".htaccess").write_text(_HTACCESS)
    port = free_port()
    (folder / "php.conf").write_text(
        f"[global]\nerror_log = {folder}/php.log\n[site]\nuser = {getpass.getuser()}\n"
        f"listen = 127.0.0.1:{port}\npm = static\npm.max_children = 4\n"
    )
    command = [program, "-n", "--nodaemonize", "--allow-to-run-as-root", "-y", folder / "php.conf"]
    return Process(command, port, folder / "php.log")


def _install(kind, folder, edits, behind_balancer=False, files=ROOT / "deploy"):
    """Copies the shipped files, making only the edits that an operator would."""
    for shipped in (files / kind).iterdir():
        lines = shipped.read_text().splitlines()
        if behind_balancer:
            marks = ("192.0.2.0/24", "# real_ip_", "# RemoteIP")
            lines = [x.replace("# ", "", 1) if any(m in x for m in marks) else x for x in lines]
        text = "\n".join(lines).replace("192.0.2.0/24", BALANCER)
        for old, new in edits.items():
            text = text.replace(old, new)
        (folder / shipped.name).write_text(text + "\n")


def nginx(program, folder, php_port, sidecar_ports, **options):
    port = free_port()
    pool = "; server ".join(f"127.0.0.1:{sidecar}" for sidecar in sidecar_ports)
    edits = {
        "127.0.0.1:8000": pool,
        "/var/log/nginx": str(folder),
        "unix:/run/php/php-fpm.sock": f"127.0.0.1:{php_port}",
    }
    _install("nginx", folder, edits, **options)
    (folder / "fastcgi_params").write_text(Path("/etc/nginx/fastcgi_params").read_text())
    config = _NGINX.format(folder=folder, port=port, php=php_port, user=getpass.getuser())
    (folder / "nginx.conf").write_text(config)
    return Process([program, "-c", folder / "nginx.conf"], port, folder / "nginx.log")


def apache(program, folder, php_port, sidecar_ports, **options):
    port = free_port()
    pool = "\nBalancerMember ".join(f"http://127.0.0.1:{sidecar}" for sidecar in sidecar_ports)
    edits = {
        "http://127.0.0.1:8000": pool,
        "127.0.0.1:8081": f"127.0.0.1:{free_port()}",
        "/var/www/drupal/web": f"{folder}/web",
    }
    _install("apache", folder, edits, **options)
    modules = "".join(
        f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"
        for name in _APACHE_MODULES.split()
    )
    # Without the first block, Apache would also read any .htaccess in the temporary folder.
    directory = "<Directory />\nAllowOverride None\n</Directory>\n"
    directory += f"<Directory {folder}/web>\nAllowOverride All\n</Directory>\n"
    config = modules + directory + _APACHE.format(folder=folder, port=port, php=php_port)
    (folder / "apache.conf").write_text(config)
    command = [program, "-DFOREGROUND", "-f", folder / "apache.conf"]
    return Process(command, port, folder / "apache.log")
