-- Whether the config killed or hung its worker. Version 1 said so in the reason alone.
ALTER TABLE tuning_trials ADD COLUMN crashed BOOLEAN DEFAULT false;
UPDATE tuning_trials SET crashed = true WHERE starts_with(reason, 'lost its worker: ');
