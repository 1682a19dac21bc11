<?php
// Stands in for a Drupal that confirms. The tests steer it through drupal.json.
$folder = dirname(__DIR__);
$rules = fn() => json_decode(file_get_contents("$folder/drupal.json"), TRUE);
$uri = $_SERVER['REQUEST_URI'];
$kind = isset($_SERVER['HTTP_X_FLOWDROP_CONFIRM']) ? 'confirmation' : 'request';
$log = fn($step) => file_put_contents("$folder/drupal.log", "$kind $step $uri\n", FILE_APPEND);

$log('starts');
while (($rules()['hangs'] ?? FALSE) && $kind === 'confirmation') {
  usleep(20000);
}
usleep((int) (($rules()['seconds'] ?? 0) * 1e6));
$status = 200;
$body = json_encode(['drupal' => $uri]);
if (array_filter($rules()['refuses'] ?? [], fn($part) => str_contains($uri, $part))) {
  $status = 403;
}
elseif ($kind === 'confirmation') {
  // A sidecar that does not confirm supplies the rows, to whoever this request logs in.
  $headers = array_intersect_key(getallheaders(), array_flip(['Host', 'Cookie', 'Authorization']));
  $lines = array_map(fn($name) => "$name: $headers[$name]", array_keys($headers));
  $context = stream_context_create(['http' => ['header' => $lines, 'ignore_errors' => TRUE]]);
  $body = file_get_contents("http://127.0.0.1:{$rules()['rows_port']}$uri", FALSE, $context);
  $status = (int) explode(' ', $http_response_header[0])[1];
}
$log('ends');
http_response_code($status);
header('Content-Type: application/json');
echo $body;
