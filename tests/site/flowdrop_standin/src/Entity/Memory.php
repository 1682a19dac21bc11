<?php

namespace Drupal\flowdrop_standin\Entity;

use Drupal\Core\Entity\ContentEntityBase;
use Drupal\Core\Entity\EntityTypeInterface;
use Drupal\Core\Field\BaseFieldDefinition;

/**
 * @ContentEntityType(
 *   id = "flowdrop_memory_record",
 *   label = "Memory",
 *   base_table = "flowdrop_memory_record",
 *   entity_keys = {"id" = "id", "uuid" = "uuid"}
 * )
 */
class Memory extends ContentEntityBase {

  public static function baseFieldDefinitions(EntityTypeInterface $entity_type) {
    $f = parent::baseFieldDefinitions($entity_type);
    $f['scope'] = BaseFieldDefinition::create('string');
    $f['scope_id'] = BaseFieldDefinition::create('string');
    $f['value'] = BaseFieldDefinition::create('string_long');
    $f['changed'] = BaseFieldDefinition::create('changed');
    return $f;
  }

}
