cpdef list find_params(root, bint check_hidden=*)
