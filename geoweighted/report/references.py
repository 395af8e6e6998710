"""The works that reports cite, by their short citation. docs/references.md lists them too."""

REFERENCES = {
    "Benjamini and Hochberg 1995": "Benjamini, Y. and Hochberg, Y. (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. Journal of the Royal "
    "Statistical Society B 57(1), 289-300.",
    "Brunsdon et al. 1996": "Brunsdon, C., Fotheringham, A. S. and Charlton, M. (1996). "
    "Geographically weighted regression: a method for exploring spatial nonstationarity. "
    "Geographical Analysis 28(4), 281-298.",
    "Brunsdon et al. 1999": "Brunsdon, C., Fotheringham, A. S. and Charlton, M. (1999). Some "
    "notes on parametric significance tests for geographically weighted regression. Journal of "
    "Regional Science 39(3), 497-524.",
    "Brunsdon et al. 2002": "Brunsdon, C., Fotheringham, A. S. and Charlton, M. (2002). "
    "Geographically weighted summary statistics: a framework for localised exploratory data "
    "analysis. Computers, Environment and Urban Systems 26(6), 501-524.",
    "Brunsdon et al. 2007": "Brunsdon, C., Fotheringham, A. S. and Charlton, M. (2007). "
    "Geographically weighted discriminant analysis. Geographical Analysis 39(4), 376-396.",
    "Cleveland 1979": "Cleveland, W. S. (1979). Robust locally weighted regression and smoothing "
    "scatterplots. Journal of the American Statistical Association 74(368), 829-836.",
    "da Silva and Fotheringham 2016": "da Silva, A. R. and Fotheringham, A. S. (2016). The "
    "multiple testing issue in geographically weighted regression. Geographical Analysis 48(3), "
    "233-247.",
    "Fotheringham et al. 2017": "Fotheringham, A. S., Yang, W. and Kang, W. (2017). Multiscale "
    "geographically weighted regression (MGWR). Annals of the American Association of Geographers "
    "107(6), 1247-1265.",
    "Harris et al. 2011": "Harris, P., Brunsdon, C. and Charlton, M. (2011). Geographically "
    "weighted principal components analysis. International Journal of Geographical Information "
    "Science 25(10), 1717-1736.",
    "Hastie and Tibshirani 1986": "Hastie, T. and Tibshirani, R. (1986). Generalized additive "
    "models. Statistical Science 1(3), 297-310.",
    "Horn 1965": "Horn, J. L. (1965). A rationale and test for the number of factors in factor "
    "analysis. Psychometrika 30(2), 179-185.",
    "Huang et al. 2010": "Huang, B., Wu, B. and Barry, M. (2010). Geographically and temporally "
    "weighted regression for modeling spatio-temporal variation in house prices. International "
    "Journal of Geographical Information Science 24(3), 383-401.",
    "Kaiser 1958": "Kaiser, H. F. (1958). The varimax criterion for analytic rotation in factor "
    "analysis. Psychometrika 23(3), 187-200.",
    "MacKinnon and White 1985": "MacKinnon, J. G. and White, H. (1985). Some "
    "heteroskedasticity-consistent covariance matrix estimators with improved finite sample "
    "properties. Journal of Econometrics 29(3), 305-325.",
    "Rousseeuw and Van Driessen 1999": "Rousseeuw, P. J. and Van Driessen, K. (1999). A fast "
    "algorithm for the minimum covariance determinant estimator. Technometrics 41(3), 212-223.",
    "Wheeler 2007": "Wheeler, D. C. (2007). Diagnostic tools and a remedial method for "
    "collinearity in geographically weighted regression. Environment and Planning A 39(10), "
    "2464-2481.",
    "Yu et al. 2020": "Yu, H., Fotheringham, A. S., Li, Z., Oshan, T., Kang, W. and Wolf, L. J. "
    "(2020). Inference in multiscale geographically weighted regression. Geographical Analysis "
    "52(1), 87-106.",
}
