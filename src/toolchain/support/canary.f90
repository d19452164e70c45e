subroutine mapsmith_canary() bind(c)
  use omp_lib
  implicit none
  integer :: count, on_host, i
  integer :: squares(8)
  integer, allocatable :: sent(:)
  count = 1
  on_host = 1
  allocate(sent(1))
  sent(1) = 0
  !$omp target map(tofrom: count, on_host) map(to: sent)
  count = count + 1
  if (.not. omp_is_initial_device()) on_host = 0
  sent(1) = 1
  !$omp end target
  !$omp target teams distribute parallel do map(from: squares)
  do i = 1, 8
    squares(i) = (i - 1) * (i - 1)
  end do
  print '(a, 4(1x, i0))', 'canary', count, sum(squares), on_host, sent(1)
  flush(6)
end subroutine
