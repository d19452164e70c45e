program main
  implicit none
  type t1
    integer :: x
  end type
  integer :: bad = 0
  type(t1) :: a
  a%x = 100
  !$omp target data map(alloc: a)
    !$omp target map(alloc: a)
    a%x = 200
    !$omp end target
    !$omp target update from(a%x)
    call check(1, a%x, 200)
    call check(2, a%x, 200)
  !$omp end target data
  call check(3, a%x, 200)
  print '(a)', merge('check=pass', 'check=fail', bad == 0)
  if (bad /= 0) stop 1
contains
  subroutine check(id, got, want)
    integer, intent(in) :: id, got, want
    if (got /= want .and. id /= bad) print '(3(a,i0))', 'check ', id, ': got ', got, ', want ', want
    if (got /= want) bad = id
  end subroutine
end program
