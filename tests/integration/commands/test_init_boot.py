"""How `init` runs PHP. A site's first file, autoload.php, stands in for the rest of Drupal."""

import json
import os
import pwd
import tempfile
from pathlib import Path

import pytest

from tests.support.installation import URL, described

# Ends as the script would on a real site, with what this test wants to know.
ANSWER = """
$site = str_contains($GLOBALS['argv'][2], 'shop') ? 'sites/shop' : 'sites/default';
$GLOBALS['flowdrop_sidecar_done'] = TRUE;
if (isset($GLOBALS['argv'][3])) exit($site);
$seen = json_encode([posix_geteuid(), getenv('FLOWDROP_DATABASE_URL'), getenv('DB_NAME')]);
$description = (array) json_decode(file_get_contents('described.json'));
exit(json_encode(['drupal' => $seen, 'site_path' => $site] + $description));
"""


@pytest.fixture
def root(cleanup):
    # Not tmp_path, which other users cannot enter.
    root = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    root.chmod(0o755)
    for folder in ("core/lib", "sites/default/files"):
        (root / "web" / folder).mkdir(parents=True)
    (root / "web/core/lib/Drupal.php").touch()
    (root / "web/described.json").write_text(json.dumps(described()))
    return root


@pytest.fixture
def boot(run, root, out, program, machine):
    def boot(code, *more, url=URL):
        (root / "web/autoload.php").write_text(f"<?php {code}")
        options = ("--url", url, "--out", out, "--php-binary", program("php"))
        return run("init", root, *options, *more)

    return boot


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("throw new Exception('Access denied');", "Exception: Access denied"),
        ("header('Location: https://a/', TRUE, 301); exit;", "settings.php redirects"),
        ("die('Forbidden');", "called exit()"),
        ("function f() {} function f() {}", "redeclare"),
    ],
)
def test_a_failed_boot_names_its_cause(boot, out, code, cause):
    status, said = boot(code)
    assert (status, cause in said, out.exists()) == (1, True, False), said
    assert "lacks the environment variables of PHP-FPM" in said


def test_what_is_missing_is_named(boot, run, tmp_path):
    assert "is not a Drupal root" in run("init", tmp_path, "--report")[1]
    assert "Cannot find PHP" in boot("", "--php-binary=no-such-php")[1]
    assert "no user no-such-user" in boot("", "--php-user=no-such-user")[1]


def test_the_site_gets_the_environment_without_our_settings(boot, run, out, monkeypatch):
    monkeypatch.setenv("DB_NAME", "shop")
    said = boot(ANSWER)[1]
    assert f'Drupal [{os.geteuid()},false,"shop"] in sites/default, on the database d11' in said
    assert run("refresh", out, "--check")[0] == 0


def test_urls_of_different_sites_are_refused(boot, out):
    status, said = boot(ANSWER, "--url=https://shop.example.com")
    assert (status, "shop.example.com is sites/shop" in said, out.exists()) == (1, True, False)
    assert boot(ANSWER, "--url=https://example.com")[0] == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can boot a site as another user")
def test_root_boots_a_site_as_the_owner_of_its_files(boot, run, root, out):
    nobody = pwd.getpwnam("nobody").pw_uid
    os.chown(root / "web/sites/default/files", nobody, -1)
    assert f"Drupal [{nobody}," in boot(ANSWER)[1]
    (root / "web/sites/shop/files").mkdir(parents=True)
    os.chown(root / "web/sites/shop/files", 54321, -1)
    assert f"Drupal [{nobody}," in run("refresh", out)[1]
    assert "Drupal [54321," in run("refresh", out, "--url=https://shop.example.com")[1]
    assert "Drupal [0," in run("refresh", out, "--php-user=root")[1]
    (root / "web/autoload.php").write_text("<?php throw new Exception('broken');")
    assert "Exception: broken" in run("refresh", out, "--php-user=")[1]
