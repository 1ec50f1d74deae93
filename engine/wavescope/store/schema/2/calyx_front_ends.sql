-- `file` and `line` are a front end's where a program names one. These are always in the Calyx.
ALTER TABLE calyx_advice ADD COLUMN calyx_file VARCHAR;
ALTER TABLE calyx_advice ADD COLUMN calyx_line INTEGER;
UPDATE calyx_advice SET calyx_file = file, calyx_line = line;
ALTER TABLE calyx_changes ADD COLUMN calyx_file VARCHAR;
ALTER TABLE calyx_changes ADD COLUMN calyx_line INTEGER;
UPDATE calyx_changes SET calyx_file = file, calyx_line = line;
