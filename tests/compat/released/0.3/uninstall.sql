DROP USER IF EXISTS 'sidecar_07f57a0f'@'localhost';
DROP USER IF EXISTS 'sidecar_07f57a0f_prune'@'localhost';
