program main
  use iso_c_binding
  use omp_lib
  implicit none
  type t1
    integer :: x
  end type
  logical :: stack_is_separate
  integer :: bad = 0
  type(t1), target :: a
  integer, target :: stack_probe
  stack_is_separate = has_own_copy(stack_probe)
  !$omp target enter data map(to: a)
  !$omp target exit data map(release: a)
  if (stack_is_separate) call check(1, merge(1, 0, omp_target_is_present(c_loc(a%x), &
      omp_get_default_device()) /= 0), 0)
  print '(a)', merge('check=pass', 'check=fail', bad == 0)
  if (bad /= 0) stop 1
contains
  subroutine check(id, got, want)
    integer, intent(in) :: id, got, want
    if (got /= want .and. id /= bad) print '(3(a,i0))', 'check ', id, ': got ', got, ', want ', want
    if (got /= want) bad = id
  end subroutine
  ! Presence and device addresses are defined only where the device has a copy of its own.
  logical function has_own_copy(x)
    integer, target :: x
    type(c_ptr) :: host
    host = c_loc(x)
    !$omp target data map(alloc: x) use_device_addr(x)
    has_own_copy = .not. c_associated(host, c_loc(x))
    !$omp end target data
  end function
end program
