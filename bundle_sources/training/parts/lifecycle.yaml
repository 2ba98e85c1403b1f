initialize:
  - "@budget"
run:
  - "@bundle"
  - $monai.utils.set_determinism(@seed)
  - $@train::trainer.run()
finalize:
  - $@train::trainer.print_verdict()
  - $leave_processes()
