//! The names of the OpenMP API's routines, up to version 6.0.

/// Each without its `omp_` prefix.
const ROUTINES: &str = "
    aligned_alloc aligned_calloc alloc ancestor_is_free_agent calloc capture_affinity control_tool
    destroy_allocator destroy_lock destroy_nest_lock display_affinity display_env free
    fulfill_event get_active_level get_affinity_format get_ancestor_thread_num get_cancellation
    get_default_allocator get_default_device get_device_allocator get_device_and_host_allocator
    get_device_and_host_memspace get_device_from_uid get_device_memspace get_device_num
    get_device_num_teams get_device_teams_thread_limit get_devices_all_allocator
    get_devices_all_memspace get_devices_allocator get_devices_and_host_allocator
    get_devices_and_host_memspace get_devices_memspace get_dynamic get_initial_device
    get_interop_int get_interop_name get_interop_ptr get_interop_rc_desc get_interop_str
    get_interop_type_desc get_level get_mapped_ptr get_max_active_levels get_max_progress_width
    get_max_task_priority get_max_teams get_max_threads get_memspace_num_resources
    get_memspace_pagesize get_nested get_num_devices get_num_interop_properties get_num_places
    get_num_procs get_num_teams get_num_threads get_partition_num_places get_partition_place_nums
    get_place_num get_place_num_procs get_place_proc_ids get_proc_bind get_schedule
    get_submemspace get_supported_active_levels get_team_num get_team_size get_teams_thread_limit
    get_thread_limit get_thread_num get_uid_from_device get_wtick get_wtime in_explicit_task
    in_final in_parallel init_allocator init_lock init_lock_with_hint init_mempartition
    init_mempartitioner destroy_mempartition destroy_mempartitioner mempartition_get_user_data
    mempartition_set_part init_nest_lock init_nest_lock_with_hint is_free_agent is_initial_device
    pause_resource pause_resource_all realloc set_affinity_format set_default_allocator
    set_default_device set_device_num_teams set_device_teams_thread_limit set_dynamic set_lock
    set_max_active_levels set_nest_lock set_nested set_num_teams set_num_threads set_schedule
    set_teams_thread_limit target_alloc target_associate_ptr target_disassociate_ptr target_free
    target_is_accessible target_is_present target_memcpy target_memcpy_async target_memcpy_rect
    target_memcpy_rect_async target_memset target_memset_async test_lock test_nest_lock unset_lock
    unset_nest_lock";

/// Whether `symbol` is the linker's name of an API routine, in C or in Fortran.
pub fn is_omp_routine(symbol: &str) -> bool {
    // Fortran appends `_`, and gfortran `_8_` for the forms that take 8-byte integers.
    let name = symbol.strip_suffix("_8_").or(symbol.strip_suffix('_')).unwrap_or(symbol);
    name.strip_prefix("omp_")
        .is_some_and(|name| ROUTINES.split_whitespace().any(|routine| routine == name))
}
