# Redirects the calls of libgomp's entry points to shim.c.
.set GOMP_target_ext, planted_target
.set GOMP_target_data_ext, planted_target_data
.set GOMP_target_enter_exit_data, planted_enter_exit_data
.set GOMP_target_update_ext, planted_update
