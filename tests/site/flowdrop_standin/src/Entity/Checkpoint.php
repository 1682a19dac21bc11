<?php

namespace Drupal\flowdrop_standin\Entity;

use Drupal\Core\Entity\ContentEntityBase;
use Drupal\Core\Entity\EntityTypeInterface;
use Drupal\Core\Field\BaseFieldDefinition;

/**
 * @ContentEntityType(
 *   id = "state_checkpoint",
 *   label = "Checkpoint",
 *   base_table = "state_checkpoint",
 *   entity_keys = {"id" = "id", "uuid" = "uuid"}
 * )
 */
class Checkpoint extends ContentEntityBase {

  public static function baseFieldDefinitions(EntityTypeInterface $entity_type) {
    $f = parent::baseFieldDefinitions($entity_type);
    $f['thread_id'] = BaseFieldDefinition::create('string');
    $f['state'] = BaseFieldDefinition::create('string_long');
    return $f;
  }

}
