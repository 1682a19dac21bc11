DROP USER IF EXISTS 'sidecar_c49466f1'@'localhost';
DROP USER IF EXISTS 'sidecar_c49466f1_prune'@'localhost';
