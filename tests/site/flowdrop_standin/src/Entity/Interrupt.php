<?php

namespace Drupal\flowdrop_standin\Entity;

use Drupal\Core\Entity\ContentEntityBase;
use Drupal\Core\Entity\EntityTypeInterface;
use Drupal\Core\Field\BaseFieldDefinition;

/**
 * @ContentEntityType(
 *   id = "flowdrop_interrupt",
 *   label = "Interrupt",
 *   base_table = "flowdrop_interrupt",
 *   entity_keys = {"id" = "id", "uuid" = "uuid"}
 * )
 */
class Interrupt extends ContentEntityBase {

  public static function baseFieldDefinitions(EntityTypeInterface $entity_type) {
    $f = parent::baseFieldDefinitions($entity_type);
    $f['session_id'] = BaseFieldDefinition::create('string');
    $f['pipeline_id'] = BaseFieldDefinition::create('entity_reference')->setSetting('target_type', 'flowdrop_pipeline');
    $f['message'] = BaseFieldDefinition::create('string_long');
    $f['response_data'] = BaseFieldDefinition::create('string_long');
    $f['changed'] = BaseFieldDefinition::create('changed');
    return $f;
  }

}
