"""The whole job: prepare, calibrate, plan, edit, check, repair."""
