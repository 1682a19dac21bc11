"""Operations shared by routes, pages and commands. They know no HTTP."""
