# shellcheck shell=bash disable=SC2034 # tests/run reads the variables
# Which tests each suite holds. For the MPI suites, a name is a case of tests/mpi/cases.

DEFAULT_SUITES=(asan tsan fuzz ctl bench docs shm ompi5-shm ompi5-ctl)
LAB_SUITES=(rxe siw)

# These change nothing on the nodes, so they may also run on real hosts.
verbs_core='messages queues one_sided first_contact threads remap'
verbs_more='remap_can_fail mixed_links memlock_1024 memlock_too_low budget'
verbs_rest='window_unpinnable pinned_footprint netpipe remap_with_ucx remap_unwatched
    finalize_unconnected all_to_all_first memlock_8192 advice_on_memory log hpcc no_rings
    one_sided_edges memlock_of_sender memlock_of_receiver hooks_instead_of_watching
    few_connections locked_accumulates'
verbs_slow='one_sided_by_messages mixed_one_sided spawn connect beside_vader beside_tcp
    rank_without_vbuf other_wire_version advice peer_killed regions_move valgrind spawn_50_times
    blacs_c blacs_fortran scalapack_lu beyond_4_gib'
# Last in a suite, since they can leave a guest's RDMA driver unusable. On Soft-RoCE link_flap
# always does, so nothing may follow it there.
fabric_faults='node_without_device ipv6 peer_stopped rail_dead_from_start no_rail_returns faults
    pml_no_rail_returns pml_faults link_flap'

pml_any_version='pml_tagged pml_tagged_sources pml_tagged_threads pml_tagged_without_rings
    pml_deep_queues pml_floods pml_overlap pml_alone pml_over_tcp pml_monitoring pml_first_contact
    pml_one_sided pml_allocated_windows pml_spawn pml_connect pml_other_wire_version
    pml_copied_link pml_accumulates pml_rests_vader'
pml_verbs='pml_floods pml_overlap pml_remap pml_memlock_1024 pml_few_connections'
pml_verbs_rest='pml_tagged_threads pml_alone pml_messages pml_queues pml_mixed_links pml_budget
    pml_no_rings pml_hpcc pml_spawn'

rxe_default='one_sided remap pml_tagged pml_rail_lost'

# scripts/hardware-report runs these in order, while its time lasts. They need no further package.
REPORT_TESTS='pml_logged_job first_contact pml_tagged one_sided remap pml_messages pml_queues
    pml_floods pml_overlap pml_tagged_threads messages queues threads pml_remap pml_no_rings
    mixed_links all_to_all_first one_sided_edges pinned_footprint memlock_8192 budget remap_unwatched
    finalize_unconnected pml_few_connections peer_killed'

shm_routes='messages queues finalize_unconnected first_contact all_to_all_first'
shm_any_version='one_sided locked_accumulates pml_locked_accumulates
    threads spawn connect forks parameters_explained log linkage only_when_named
    kept_by_exclusion_list no_link_falls_back no_link_is_an_error beside_tcp beside_vader
    other_wire_version containers'
shm_newer="$shm_any_version tagged sessions made_up_gpu wrong_open_mpi $pml_any_version pml_sessions
    pml_session_after_world pml_made_up_gpu pml_ulfm"
rxe_newer_rest='made_up_gpu messages remap sessions threads mixed_one_sided locked_accumulates
    pml_made_up_gpu pml_sessions node_without_device pml_node_without_device'
ctl_newer='site_of_format_1_works_and_migrates user_of_format_1_works_and_migrates
    site_of_format_2_works_and_migrates user_of_format_2_works_and_migrates site_gets_the_pml
    user_gets_the_pml shared_home'
ctl_newer_rest='enable_and_disable_switch_a_plain_mpirun enable_for_one_user
    own_component_path_is_kept users_exports_still_reach_the_ranks users_own_files_are_kept
    modulefile_settings_switch_a_plain_mpirun other_open_mpi_of_the_user_runs_as_before
    user_overrides_the_sites_settings_and_component top_shows_what_is_unmatched
    migration_leaves_the_users_other_open_mpi_on_ob1 rank_without_the_files_still_joins
    late_address_is_not_taken_for_none'

declare -A TESTS=(
    [lint]='format layers tidy shell python'
    [asan]='unit sim'
    [tsan]='unit sim sim_on_shm'
    [fuzz]='decoders'
    [ctl]='vbufctl'
    [bench]='commands'
    [docs]='pages'
    [install]='conda_4 conda_5 built_from_source configured_source default_prefix bench wrong_source
        misfit_at_load old_system too_old conda_recipe easybuild_recipe'
    [release]='distcheck deb deb_upgrade rpm rpm_upgrade'
    [shm]="$shm_routes $shm_any_version pool_shrinks attach_forbidden single_copy_off
        advice advice_on_memory many_mates short_of_address_space
        short_of_descriptors no_descriptors no_thread other_user dev_shm_full regions_move
        killed_with_child killed_job_leaves_nothing peer_killed former_peer_aborts bad_parameters
        untidy_parameters rank_without_vbuf hpcc netpipe scalapack_lu one_sided_by_messages
        tagged $pml_any_version pml_queues pml_fortran pml_threads
        pml_finalize_unconnected pml_beside_vader pml_rank_without_vbuf pml_no_link_falls_back
        pml_windows_by_messages pml_attach_forbidden pml_peer_killed pml_hpcc pml_scalapack_lu"
    [rxe]=$rxe_default
    [linux612-rxe]=$rxe_default
    [arm-4k]='unit sim'
    [arm-64k]='unit sim'
    [report-rxe]='hardware_report'
    [siw]='pml_tagged one_sided'
    [hosts]="$verbs_core $verbs_more $verbs_rest $verbs_slow pml_tagged $pml_verbs
        $pml_verbs_rest"
    [ompi5-shm]=$shm_newer
    [ompi5-ctl]=$ctl_newer
    [ompi5-rxe]='pml_tagged one_sided'
    [ompi6-shm]="$shm_routes $shm_newer"
    [ompi6-ctl]="$ctl_newer $ctl_newer_rest"
    [ompi6-rxe]="pml_tagged one_sided $rxe_newer_rest"
    [long-shm]='spawn_50_times beyond_4_gib blacs_c blacs_fortran pml_spawn_50_times
        pml_beyond_4_gib no_rings pml_no_rings valgrind pml_valgrind pml_messages
        user_namespaces shared_footprint'
    [long-rxe]="messages queues first_contact threads $verbs_more $verbs_rest $verbs_slow
        $pml_verbs $pml_verbs_rest vbufctl memlock_lifted rdma_never_connects
        adapter_atomics pml_rdma_never_connects pml_relayed_answers rail_lost $fabric_faults"
    [long-ompi5-shm]=$shm_routes
    [long-ompi5-ctl]=$ctl_newer_rest
    [long-ompi5-rxe]=$rxe_newer_rest
    [long-siw]="$verbs_core $verbs_more $verbs_rest $pml_verbs memlock_holds_root peer_killed
        rail_lost pml_rail_lost $fabric_faults pml_link_flap"
)
