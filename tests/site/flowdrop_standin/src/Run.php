<?php

namespace Drupal\flowdrop_standin;

use Symfony\Component\HttpFoundation\JsonResponse;

/** A run's status, with the input and output of each of its jobs. */
class Run {

  public function status(int $id): JsonResponse {
    if (!$run = \Drupal::entityTypeManager()->getStorage('flowdrop_pipeline')->load($id)) {
      return new JsonResponse(['success' => FALSE, 'error_code' => 'NOT_FOUND'], 404);
    }
    $jobs = array_map(fn($job) => [
      'id' => $job->id(),
      'status' => $job->status->value,
      'input_data' => json_decode($job->input_data->value ?? 'null'),
      'output_data' => json_decode($job->output_data->value ?? 'null'),
    ], $run->job_id->referencedEntities());
    return new JsonResponse(['success' => TRUE, 'data' => ['id' => $run->id(), 'status' => $run->status->value, 'jobs' => $jobs]]);
  }

}
