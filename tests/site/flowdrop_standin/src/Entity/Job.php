<?php

namespace Drupal\flowdrop_standin\Entity;

use Drupal\Core\Entity\ContentEntityBase;
use Drupal\Core\Entity\EntityTypeInterface;
use Drupal\Core\Field\BaseFieldDefinition;

/**
 * @ContentEntityType(
 *   id = "flowdrop_job",
 *   label = "Job",
 *   base_table = "flowdrop_job",
 *   entity_keys = {"id" = "id", "uuid" = "uuid"}
 * )
 */
class Job extends ContentEntityBase {

  public static function baseFieldDefinitions(EntityTypeInterface $entity_type) {
    $f = parent::baseFieldDefinitions($entity_type);
    $f['status'] = BaseFieldDefinition::create('list_string');
    $f['pipeline_id'] = BaseFieldDefinition::create('string');
    $f['input_data'] = BaseFieldDefinition::create('string_long');
    $f['output_data'] = BaseFieldDefinition::create('string_long');
    $f['error_message'] = BaseFieldDefinition::create('string_long');
    $f['changed'] = BaseFieldDefinition::create('changed');
    return $f;
  }

}
