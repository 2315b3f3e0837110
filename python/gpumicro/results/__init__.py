"""Result objects, errors and units. Imports nothing else of gpumicro."""
