<?php
// Stands in for a Drupal that answers polls. The tests steer it through drupal.json.
$folder = dirname(__DIR__);
$rules = fn() => json_decode(file_get_contents("$folder/drupal.json"), TRUE);
$uri = $_SERVER['REQUEST_URI'];
$has = fn($rule) => array_filter($rules()[$rule] ?? [], fn($part) => str_contains($uri, $part));
file_put_contents("$folder/drupal.log", json_encode($_SERVER) . "\n", FILE_APPEND | LOCK_EX);

while ($has('hangs')) {
  usleep(20000);
}
usleep((int) (($rules()['seconds'] ?? 0) * 1e6));
header('Content-Language: en');
header('Content-Type: application/json');
array_map(fn($line) => header($line, FALSE), $rules()['headers'] ?? []);
if ($has('refuses') || $_SERVER['REMOTE_ADDR'] === ($rules()['refuses_address'] ?? '')) {
  http_response_code(403);
}
elseif ($has('fails')) {
  http_response_code(500);
}
elseif (str_contains($uri, '/messages')) {
  // A sidecar that does not confirm supplies the rows, to whoever this request logs in.
  $names = array_flip(['Host', 'Cookie', 'Authorization', 'X-Forwarded-Proto']);
  $headers = array_intersect_key(getallheaders(), $names);
  $lines = array_map(fn($name) => "$name: $headers[$name]", array_keys($headers));
  $context = stream_context_create(['http' => ['header' => $lines, 'ignore_errors' => TRUE]]);
  $body = file_get_contents("http://127.0.0.1:{$rules()['rows_port']}$uri", FALSE, $context);
  http_response_code((int) explode(' ', $http_response_header[0])[1]);
  exit($body);
}
echo json_encode(['drupal' => $uri]);
