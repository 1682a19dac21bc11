<?php

/**
 * Prints, as one line of JSON, what flowdrop-sidecar must know about a Drupal site.
 *
 * It prints no password, key or content. It writes nothing itself, but booting lets Drupal fill its
 * caches and, from 11.3, rewrite its list of hooks in key_value. Run it in either way:
 *   php describe-site.php DRUPAL_ROOT URL
 *   drush --uri=URL php:script describe-site.php
 */

use Drupal\Core\Cache\DatabaseBackend;
use Drupal\Core\Cache\MemoryBackend;
use Drupal\Core\Cache\NullBackend;
use Drupal\Core\DrupalKernel;
use Drupal\Core\Entity\Sql\SqlEntityStorageInterface;
use Drupal\Core\KeyValueStore\DatabaseStorage;
use Drupal\Core\Session\SessionHandler;
use Drupal\Core\Site\Settings;
use Symfony\Component\HttpFoundation\Request;

function flowdrop_sidecar_boot(string $root, string $url, bool $only_site_path): void {
  $parts = parse_url($url);
  $script = rtrim($parts['path'] ?? '', '/') . '/index.php';
  if (!@chdir($root)) {
    throw new \RuntimeException("PHP's user cannot enter $root.");
  }
  $loader = require 'autoload.php';
  $request = Request::create(rtrim($url, '/') . '/', 'GET', [], [], [], [
    'SCRIPT_NAME' => $script,
    'PHP_SELF' => $script,
    'SCRIPT_FILENAME' => getcwd() . '/index.php',
    // A reserved address, which shows when settings.php trusts whoever connects.
    'REMOTE_ADDR' => '192.0.2.255',
    // Without these, a settings.php that insists on HTTPS would redirect.
    'REQUEST_SCHEME' => $parts['scheme'] ?? 'http',
    'HTTP_X_FORWARDED_PROTO' => $parts['scheme'] ?? 'http',
  ]);
  // Many a settings.php reads the host and the scheme from here.
  $_SERVER = $request->server->all() + $_SERVER;
  if ($only_site_path) {
    $GLOBALS['flowdrop_sidecar_done'] = TRUE;
    exit(DrupalKernel::findSitePath($request, TRUE, getcwd()));
  }
  $kernel = DrupalKernel::createFromRequest($request, $loader, 'prod', FALSE);
  $kernel->boot();
  $kernel->preHandle($request);
}

function flowdrop_sidecar_database(): array {
  $connection = \Drupal::database();
  $options = $connection->getConnectionOptions();
  $found = ['type' => $connection->databaseType(), 'prefix' => $connection->getPrefix()];
  if ($found['type'] !== 'mysql') {
    return $found;
  }
  // The mysqli driver ignores PDO's options, and has a default socket of its own.
  $is_pdo = $connection->driver() !== 'mysqli';
  $tls = [];
  foreach ($is_pdo ? ['CA', 'CAPATH', 'CERT', 'KEY', 'CIPHER', 'VERIFY_SERVER_CERT'] : [] as $name) {
    $names = array_filter(["Pdo\\Mysql::ATTR_SSL_$name", "PDO::MYSQL_ATTR_SSL_$name"], 'defined');
    if ($names && isset($options['pdo'][constant(reset($names))])) {
      $value = $options['pdo'][constant(reset($names))];
      $tls[strtolower($name)] = $name === 'VERIFY_SERVER_CERT' ? (bool) $value : (string) $value;
    }
  }
  if (array_filter($tls, 'is_string') && empty($tls['ca']) && empty($tls['capath'])) {
    $tls = array_filter(['ca' => ini_get('openssl.cafile'), 'capath' => ini_get('openssl.capath')]) + $tls;
  }
  $host = ($options['host'] ?? '') ?: 'localhost';
  $socket = $is_pdo || $host === 'localhost' ? $options['unix_socket'] ?? NULL : NULL;
  if (!$socket && $host === 'localhost') {
    $socket = ini_get($is_pdo ? 'pdo_mysql.default_socket' : 'mysqli.default_socket')
      ?: $connection->query('SELECT @@socket')->fetchField();
  }
  $user = $connection->query('SELECT USER()')->fetchField();
  return $found + [
    'host' => $host,
    'port' => (int) ($options['port'] ?? 0) ?: NULL,
    'socket' => $socket ? ($socket[0] === '/' ? $socket : getcwd() . "/$socket") : NULL,
    'name' => $options['database'],
    'tls' => (object) $tls,
    'client_host' => substr($user, strrpos($user, '@') + 1),
    'tables' => array_values(array_filter(
      $connection->query('SHOW TABLES')->fetchCol(),
      fn($table) => preg_match('/^' . $found['prefix'] . '(config|key_value|cache_entity|cachetags|sessions|ban_ip|user|oauth2_token|consumer|flowdrop|state_checkpoint)/', $table),
    )),
  ];
}

function flowdrop_sidecar_overrides(): array {
  $storage = \Drupal::service('config.storage');
  $keys = ['system.date' => ['timezone'], 'language.negotiation' => ['url']]
    + array_fill_keys($storage->listAll('user.role.'), ['permissions', 'is_admin'])
    + array_fill_keys($storage->listAll('simple_oauth.oauth2_scope.'), ['granularity_id', 'granularity_configuration', 'umbrella', 'parent']);
  $overrides = [];
  foreach ($keys as $name => $names) {
    $stored = $storage->read($name) ?: [];
    foreach ($names as $key) {
      $value = \Drupal::config($name)->get($key);
      if ($value !== ($stored[$key] ?? NULL)) {
        $overrides[$name][$key] = match ($key) {
          'permissions' => array_values(array_filter((array) $value, 'is_string')),
          'is_admin' => (bool) $value,
          default => $value,
        };
      }
    }
  }
  return $overrides;
}

function flowdrop_sidecar_external(): array {
  $cache = \Drupal::cache('entity');
  return array_keys(array_filter([
    'entity_cache' => !($cache instanceof DatabaseBackend || $cache instanceof NullBackend || $cache instanceof MemoryBackend),
    'sessions' => !\Drupal::service('session_handler.storage') instanceof SessionHandler,
    'state' => !\Drupal::keyValue('state') instanceof DatabaseStorage,
  ]));
}

/** Returns the modules with any of these hooks, and those in $modules, but none of core or FlowDrop. */
function flowdrop_sidecar_modules(array $hooks, array $modules = []): array {
  $handler = \Drupal::moduleHandler();
  foreach ($hooks as $hook) {
    $handler->invokeAllWith($hook, function ($_, string $module) use (&$modules) {
      $modules[] = $module;
    });
  }
  $modules = array_filter(array_unique($modules), fn($module) => $handler->moduleExists($module)
    && !str_starts_with($module, 'flowdrop')
    && !str_starts_with($handler->getModule($module)->getPath(), 'core/'));
  sort($modules);
  return $modules;
}

function flowdrop_sidecar_access_hooks(array $entity_types): array {
  $hooks = ['entity_access', 'entity_field_access', 'query_alter', 'entity_query_alter'];
  foreach ($entity_types as $type) {
    array_push($hooks, "{$type}_access", "query_{$type}_access_alter", "entity_query_{$type}_alter");
  }
  // Access policies, from Drupal 10.3, can take permissions away.
  $modules = [];
  if (\Drupal::hasService('access_policy_processor')) {
    $processor = \Drupal::service('access_policy_processor');
    foreach ((fn() => $this->accessPolicies ?? [])->call($processor) as $policy) {
      $modules[] = explode('\\', get_class($policy))[1];
    }
  }
  return flowdrop_sidecar_modules($hooks, $modules);
}

function flowdrop_sidecar_message_hooks(): array {
  $hooks = [];
  foreach (['flowdrop_session_message', 'flowdrop_playground_message'] as $type) {
    array_push($hooks, "{$type}_access", "{$type}_load", "{$type}_storage_load");
    array_push($hooks, "query_{$type}_access_alter", "query_entity_query_{$type}_alter", "entity_query_{$type}_alter");
  }
  return flowdrop_sidecar_modules($hooks);
}

/** Returns the paths of the routes that could clash with the sidecar's own. */
function flowdrop_sidecar_paths(): array {
  $paths = [];
  foreach (\Drupal::service('router.route_provider')->getAllRoutes() as $route) {
    $paths[] = $route->getPath();
  }
  return array_values(array_unique(preg_grep('#^/(api/|flowdrop-history|\{)#i', $paths)));
}

function flowdrop_sidecar_storage(): array {
  $manager = \Drupal::entityTypeManager();
  $found = [];
  foreach ($manager->getDefinitions() as $id => $type) {
    if (!preg_match('/^(flowdrop_(pipeline|job|interrupt|memory_record|session(_message)?|playground_(session|message))|state_checkpoint)$/', $id)) {
      continue;
    }
    $storage = $manager->getStorage($id);
    $found[$id] = ['table' => NULL, 'keys' => (object) array_filter($type->getKeys()), 'fields' => []];
    if (!$storage instanceof SqlEntityStorageInterface) {
      continue;
    }
    $mapping = $storage->getTableMapping();
    $found[$id]['table'] = $type->getBaseTable();
    $found[$id]['tables'] = $mapping->getTableNames();
    foreach (\Drupal::service('entity_field.manager')->getFieldStorageDefinitions($id) as $name => $field) {
      $columns = $field->hasCustomStorage() ? [] : $field->getColumns();
      $property = $field->getMainPropertyName() ?? array_key_first($columns);
      $is_stored = isset($columns[$property]);
      $found[$id]['fields'][$name] = [
        'type' => $field->getType(),
        'target' => $field->getSetting('target_type'),
        'table' => $is_stored ? $mapping->getFieldTableName($name) : NULL,
        'column' => $is_stored ? $mapping->getFieldColumnName($field, $property) : NULL,
        'column_type' => $columns[$property]['type'] ?? NULL,
        'serialized' => !empty($columns[$property]['serialize']),
      ];
    }
  }
  return $found;
}

function flowdrop_sidecar_routes(): array {
  $found = [];
  foreach (\Drupal::service('router.route_provider')->getAllRoutes() as $route) {
    $is_read = !$route->getMethods() || in_array('GET', $route->getMethods(), TRUE);
    if ($is_read && str_starts_with($route->getPath(), '/api/flowdrop/')) {
      $found[] = [
        'path' => $route->getPath(),
        'requirements' => (object) array_filter($route->getRequirements(), fn($key) => $key[0] === '_', ARRAY_FILTER_USE_KEY),
        'auth' => $route->getOption('_auth'),
      ];
    }
  }
  return $found;
}

function flowdrop_sidecar_auth_providers(): array {
  $collector = \Drupal::service('authentication_collector');
  $ids = array_keys($collector->getSortedProviders());
  if (!\Drupal::moduleHandler()->moduleExists('jwt_auth_consumer')) {
    // Without that module, the provider accepts no token.
    $ids = array_diff($ids, ['jwt_auth']);
  }
  return array_combine($ids, array_map([$collector, 'isGlobal'], $ids));
}

function flowdrop_sidecar_keys(): array {
  $path = fn($file) => $file ? (\Drupal::service('file_system')->realpath($file) ?: $file) : NULL;
  $keys = ['oauth_public_key' => $path(\Drupal::config('simple_oauth.settings')->get('public_key')), 'jwt' => NULL];
  if ($id = \Drupal::config('jwt.config')->get('key_id')) {
    $key = \Drupal::config("key.key.$id");
    $keys['jwt'] = [
      'algorithm' => $key->get('key_type_settings.algorithm') ?: \Drupal::config('jwt.config')->get('algorithm'),
      'file' => $key->get('key_provider') === 'file' ? $path($key->get('key_provider_settings.file_location')) : NULL,
      'base64_encoded' => (bool) $key->get('key_provider_settings.base64_encoded'),
      'strip_line_breaks' => (bool) $key->get('key_provider_settings.strip_line_breaks'),
    ];
  }
  return $keys;
}

function flowdrop_sidecar_describe(): array {
  $container = \Drupal::getContainer();
  $parameter = fn($name, $default) => $container->hasParameter($name) ? $container->getParameter($name) : $default;
  $session = $parameter('session.storage.options', []);
  $cors = $parameter('cors.config', []);
  $list = fn($value) => array_values(array_filter((array) $value, 'is_string'));
  $storage = flowdrop_sidecar_storage();
  return [
    'drupal' => \Drupal::VERSION,
    'docroot' => \Drupal::root(),
    'site_path' => \Drupal::service('kernel')->getSitePath(),
    'host' => \Drupal::request()->getHost(),
    'database' => flowdrop_sidecar_database(),
    'cookie' => ['domain' => $session['cookie_domain'] ?? NULL, 'name_suffix' => $session['name_suffix'] ?? ''],
    'super_user' => (bool) $parameter('security.enable_super_user', TRUE),
    'cors' => empty($cors['enabled']) ? NULL : [
      'origins' => $list($cors['allowedOrigins'] ?? []),
      'origin_patterns' => $list($cors['allowedOriginsPatterns'] ?? []),
      'credentials' => !empty($cors['supportsCredentials']),
      'exposed_headers' => $list($cors['exposedHeaders'] ?? []),
    ],
    'balancers' => Settings::get('reverse_proxy') ? $list(Settings::get('reverse_proxy_addresses')) : [],
    'language_negotiation' => ['url' => \Drupal::config('language.negotiation')->get('url')],
    'overrides' => (object) flowdrop_sidecar_overrides(),
    'external' => flowdrop_sidecar_external(),
    'cache_modules' => array_values(array_filter(['memcache', 'memcache_storage', 'redis'], [\Drupal::moduleHandler(), 'moduleExists'])),
    'access_hooks' => flowdrop_sidecar_access_hooks(preg_grep('/pipeline|session|message/', array_keys($storage))),
    'message_hooks' => flowdrop_sidecar_message_hooks(),
    'storage' => (object) $storage,
    'routes' => flowdrop_sidecar_routes(),
    'paths' => flowdrop_sidecar_paths(),
    'auth_providers' => (object) flowdrop_sidecar_auth_providers(),
  ] + flowdrop_sidecar_keys();
}

function flowdrop_sidecar_print(array $description): void {
  $GLOBALS['flowdrop_sidecar_done'] = TRUE;
  // On a line of its own, apart from whatever the site may have printed.
  echo "\n", json_encode(['flowdrop_sidecar' => 1] + $description, JSON_UNESCAPED_SLASHES | JSON_INVALID_UTF8_SUBSTITUTE), "\n";
}

// Neither exit() nor a fatal error can be caught.
register_shutdown_function(function () {
  if (empty($GLOBALS['flowdrop_sidecar_done'])) {
    $error = error_get_last();
    flowdrop_sidecar_print(['error' => match (TRUE) {
      (bool) (($error['type'] ?? 0) & (E_ERROR | E_PARSE | E_COMPILE_ERROR | E_USER_ERROR)) => "{$error['message']} in {$error['file']}",
      intdiv((int) http_response_code(), 100) === 3 => 'settings.php redirects the request. Give the URL that it redirects to, with https:// if it asks for that.',
      default => 'The site called exit(), as settings.php does to redirect or refuse a request.',
    }]);
  }
});

try {
  if (!class_exists('Drupal', FALSE) || !\Drupal::hasContainer()) {
    flowdrop_sidecar_boot($argv[1] ?? '.', $argv[2] ?? 'http://localhost', ($argv[3] ?? '') === '--site-path');
  }
  flowdrop_sidecar_print(flowdrop_sidecar_describe());
}
catch (\Throwable $error) {
  flowdrop_sidecar_print(['error' => get_class($error) . ': ' . $error->getMessage()]);
}
