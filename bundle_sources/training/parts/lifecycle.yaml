initialize:
  - $monai.utils.set_determinism(@seed)
  - "@budget"
run:
  - $@train::trainer.run()
finalize:
  - $leave_processes()
