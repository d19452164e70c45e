program main
  implicit none
  integer :: bad = 0
  integer, target :: a(1)
  a(1) = 100
  !$omp target data map(tofrom: a(1))
    !$omp target
    a(1) = 200
    !$omp end target
    !$omp target update from(a(1))
    call check(1, a(1), 200)
  !$omp end target data
  print '(a)', merge('check=pass', 'check=fail', bad == 0)
  if (bad /= 0) stop 1
contains
  subroutine check(id, got, want)
    integer, intent(in) :: id, got, want
    if (got /= want .and. id /= bad) print '(3(a,i0))', 'check ', id, ': got ', got, ', want ', want
    if (got /= want) bad = id
  end subroutine
end program
