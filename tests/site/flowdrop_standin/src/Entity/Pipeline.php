<?php

namespace Drupal\flowdrop_standin\Entity;

use Drupal\Core\Entity\ContentEntityBase;
use Drupal\Core\Entity\EntityTypeInterface;
use Drupal\Core\Field\BaseFieldDefinition;

/**
 * @ContentEntityType(
 *   id = "flowdrop_pipeline",
 *   label = "Pipeline",
 *   base_table = "flowdrop_pipeline",
 *   entity_keys = {"id" = "id", "uuid" = "uuid"}
 * )
 */
class Pipeline extends ContentEntityBase {

  public static function baseFieldDefinitions(EntityTypeInterface $entity_type) {
    $f = parent::baseFieldDefinitions($entity_type);
    $f['label'] = BaseFieldDefinition::create('string');
    $f['status'] = BaseFieldDefinition::create('list_string');
    $f['workflow_id'] = BaseFieldDefinition::create('string');
    $f['parent_pipeline_id'] = BaseFieldDefinition::create('string');
    $f['root_pipeline_id'] = BaseFieldDefinition::create('string');
    $f['session_id'] = BaseFieldDefinition::create('string');
    $f['input_data'] = BaseFieldDefinition::create('string_long');
    $f['output_data'] = BaseFieldDefinition::create('string_long');
    $f['changed'] = BaseFieldDefinition::create('changed');
    $f['job_id'] = BaseFieldDefinition::create('entity_reference')->setSetting('target_type', 'flowdrop_job')->setCardinality(-1);
    return $f;
  }

}
