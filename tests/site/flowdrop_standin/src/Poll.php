<?php

namespace Drupal\flowdrop_standin;

use Symfony\Component\HttpFoundation\JsonResponse;
use Symfony\Component\HttpFoundation\Request;

/** The message poll, written as a Drupal module would write it. */
class Poll {

  public function messages(Request $request, string $uuid, int $default_limit, int $max_limit): JsonResponse {
    $types = \Drupal::entityTypeManager();
    $found = preg_match('/^[0-9a-f-]{36}$/iD', $uuid) ? $types->getStorage('flowdrop_session')->loadByProperties(['uuid' => $uuid]) : [];
    if (!$session = reset($found)) {
      return new JsonResponse(['success' => FALSE, 'error_code' => 'NOT_FOUND'], 404);
    }
    $user = \Drupal::currentUser();
    $any = array_filter(['administer flowdrop', 'administer flowdrop_session', 'view any flowdrop_session'], $user->hasPermission(...));
    // Other modules can narrow access with hook_flowdrop_session_access().
    $hooks = \Drupal::moduleHandler()->invokeAll('flowdrop_session_access', [$session, 'view', $user]);
    $forbidden = array_filter($hooks, fn($result) => $result->isForbidden());
    if ($forbidden || (!$any && !($user->id() && $user->id() == $session->uid->target_id))) {
      return new JsonResponse(['success' => FALSE, 'error_code' => 'ACCESS_DENIED'], 403);
    }

    $q = $request->query->all();
    $latest = filter_var($q['latest'] ?? '', FILTER_VALIDATE_BOOL);
    $cursor = fn($k) => !$latest && is_string($q[$k] ?? NULL) && ctype_digit($q[$k]) ? min((float) $q[$k], 2 ** 40) : NULL;
    [$since, $before] = [$cursor('since'), $cursor('before')];
    $limit = preg_match('/^-?[0-9]+$/D', $q['limit'] ?? '') ? max(1, min($max_limit, (int) $q['limit'])) : $default_limit;
    $direction = $latest || $before !== NULL ? 'DESC' : 'ASC';

    $storage = $types->getStorage('flowdrop_session_message');
    $rows = fn() => $storage->getQuery()->accessCheck(FALSE)->condition('session_id', $session->id());
    $query = $rows()->sort('sequence_number', $direction)->sort('id', $direction)->range(0, $limit);
    $since === NULL || $query->condition('sequence_number', (int) $since, '>');
    $before === NULL || $query->condition('sequence_number', (int) $before, '<');
    $page = array_values($storage->loadMultiple($query->execute()));
    if ($direction === 'DESC') {
      $page = array_reverse($page);
    }
    $edge = $page ? (int) $page[0]->sequence_number->value : ($since === NULL ? NULL : (int) min($since + 1, $before ?? INF));
    return new JsonResponse([
      'success' => TRUE,
      'data' => array_map(fn($m) => $this->row($m, $session->uuid()), $page),
      'hasMore' => count($page) === $limit,
      'hasOlder' => $edge !== NULL && $rows()->condition('sequence_number', $edge, '<')->range(0, 1)->execute(),
      'sessionStatus' => $session->status->value,
    ]);
  }

  private function row($m, string $session): array {
    $meta = json_decode($m->metadata->value ?? '');
    $meta = is_object($meta) ? $meta : new \stdClass();
    $optional = [];
    foreach (['hierarchy', 'tags', 'display', 'toolArtifacts', 'origin'] as $key) {
      $optional[$key] = $meta->$key ?? NULL;
      unset($meta->$key);
    }
    $execution = $m->execution_id->value;
    $run = ctype_digit((string) $execution) ? \Drupal::entityTypeManager()->getStorage('flowdrop_pipeline')->load($execution) : NULL;
    return [
      'id' => $m->uuid(),
      'sessionId' => $session,
      'role' => $m->role->value,
      'content' => $m->content->value ?? '',
      'timestamp' => date('c', (int) $m->timestamp->value),
      'status' => $m->status->value,
      'sequenceNumber' => (int) $m->sequence_number->value,
      'nodeId' => $m->node_id->value,
      'metadata' => $meta,
    ] + array_filter($optional + [
      'parentMessageId' => $m->parent_message_id->entity?->uuid(),
      'executionId' => $execution,
      'rootPipelineId' => $run?->root_pipeline_id->value,
      'parentPipelineId' => $run?->parent_pipeline_id->value,
    ], fn($v) => $v !== NULL && $v !== []);
  }

}
